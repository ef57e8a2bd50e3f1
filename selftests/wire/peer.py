# SPDX-License-Identifier: GPL-2.0
"""Plays a MetaRoCE endpoint, packet by packet, against a device of yours. Prints KTAP."""

import argparse
import errno
import ipaddress
import shlex
import subprocess
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from functools import partial
from types import ModuleType

from lib import ktap
from wire.cases import (
    acking,
    bursts,
    errors,
    failures,
    holding,
    placement,
    recovery,
    refusing,
    sending,
    tags,
    validation,
    windows,
)
from wire.controls import Controls, Value
from wire.link import Link
from wire.packet import UDP_PORT
from wire.session import Bench, Peer, converse
from wire.verbs import Agent, QpType

_RESPONDER = (validation, placement, acking, bursts, errors, refusing)
_REQUESTER = (sending, recovery, holding, failures, windows, tags)
SPECIFIED = (*_RESPONDER, *_REQUESTER)


# These cases race the device's timers, and lose if this host stops for a tenth of a second.
RACING = (recovery, holding, windows)
_ATTEMPTS = 3


def _race(bench: Bench, case: Callable[[Peer], None]) -> None:
    for _ in range(_ATTEMPTS - 1):
        try:
            return converse(bench, case)
        except AssertionError as error:
            ktap.log(f"trying again after: {error!r}")
    converse(bench, case)


def cases(modules: Iterable[ModuleType] = SPECIFIED, racing: bool = False) -> list[ktap.Case]:
    """The cases of `modules`, each of which takes a `Bench`. `racing`: all race the timers."""
    return [
        ktap.Case(
            f"{module.__name__.rpartition('.')[2]}.{name.removeprefix('test_')}",
            partial(_race if racing or module in RACING else converse, case=case),
        )
        for module in modules
        for name, case in vars(module).items()
        if name.startswith("test_")
    ]


def _set(command: list[str], name: str, value: Value) -> None:
    if subprocess.run([*command, f"{name}={value}"], stdout=sys.stderr, check=False).returncode:
        raise ktap.Skip(f"cannot set {name}={value}")


def _count(command: list[str], name: str) -> int:
    result = subprocess.run([*command, name], stdout=subprocess.PIPE, check=False)
    if result.returncode:
        raise ktap.Skip(f"cannot read {name}")
    return int(result.stdout)


def _arguments() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python3 -m wire.peer", description=__doc__)
    add = parser.add_argument
    add("device", help="the RDMA device under test")
    add("device_address", type=ipaddress.ip_address, help="its IP address")
    add("peer_address", type=ipaddress.ip_address, help="an address of this host, for the peer")
    add("cases", nargs="*", help="the cases to run, with wildcards (default: all)")
    command = partial(add, type=shlex.split, metavar="COMMAND")
    command("--agent", default="wire_agent", help="starts wire_agent where the device is")
    command("--set", help="changes a setting, given as a further argument NAME=VALUE")
    command("--counter", help="prints a counter, given as a further argument NAME")
    add("--qp-type", choices=("driver", "rc"), default="driver")
    add("--udp-port", type=int, default=UDP_PORT)
    add("--link-gbps", type=int, help="the total rate of the device's links")
    return parser


def main() -> None:
    parser = _arguments()
    args = parser.parse_intermixed_args()
    if args.device_address.version != args.peer_address.version:
        parser.error("the two addresses must be of one family")
    sys.argv[1:] = args.cases
    controls = Controls(
        args.set and partial(_set, args.set), args.counter and partial(_count, args.counter)
    )
    local, remote = str(args.peer_address), str(args.device_address)
    try:
        with Link(local, remote, args.udp_port) as link, Agent([*args.agent, args.device]) as agent:
            agent.gid_index(remote)
            controls.prepare()
            qp_type = QpType[args.qp_type.upper()]
            bench = Bench(agent, link, controls, qp_type, args.link_gbps)
            ktap.main(cases(), fixture=nullcontext(bench))
    except OSError as error:
        hints = {
            errno.EADDRINUSE: "the peer needs a host or namespace without a MetaRoCE device",
            errno.EADDRNOTAVAIL: f"{local} must be this host's, and {remote} a GID of the device",
        }
        sys.exit(f"{parser.prog}: {hints.get(error.errno or 0, error)}")


if __name__ == "__main__":
    main()
