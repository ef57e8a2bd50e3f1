# SPDX-License-Identifier: GPL-2.0
"""The command line behind `make demo`, `make bench` and `make profile`."""

import argparse
import os
import sys
from dataclasses import replace
from pathlib import Path

from lib.process import CommandError

from . import demo, profiler, speed
from .cases import CASES, Case
from .testbed import Testbed, TwoHosts, Veth


def positive(text: str) -> int:
    """Parse a count."""
    if not text.isdecimal() or int(text) == 0:
        raise argparse.ArgumentTypeError(f"{text!r} is not a positive number")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    """Read the command line, and exit if it is wrong."""
    workload = argparse.ArgumentParser(add_help=False)
    add = workload.add_argument
    add("cases", nargs="*", choices=CASES, metavar="CASE", help=f"of: {', '.join(CASES)}")
    add("--scale", type=positive, default=1, metavar="N", help="send N times as many messages")
    add("--driver", help="use this instead of the cases' own: rocev2, auto, rocev2+rxe, ...")

    parser = argparse.ArgumentParser(prog="python3 -m bench")
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("demo", help=demo.__doc__)

    add = commands.add_parser("speed", parents=[workload], help=speed.__doc__).add_argument
    add("--repeat", type=positive, default=1, metavar="N", help="take the median of N runs")
    add("--counted", action="store_true", help="the clock is the counted one: judge the goals")
    add("--json", type=Path, metavar="FILE", help="write the results there as well")
    add("--rps", action="store_true", help="spread the veth pair's flows over two CPUs")
    add("--netdev", help="use this netdev and another host, instead of a veth pair")
    add("--peer", metavar="ADDRESS", help="the other host's IPv4 address")
    add("--serve", action="store_true", help="be the host that waits for the other")

    add = commands.add_parser("profile", parents=[workload], help=profiler.__doc__).add_argument
    add("--save", type=Path, metavar="DIR", help="keep the samples in DIR/CASE.txt")

    arguments = parser.parse_args()
    if arguments.command == "speed":
        if "LAB_PEER" in os.environ:
            arguments.netdev, arguments.peer = "eth0", os.environ["LAB_PEER"]
            arguments.serve = os.environ["LAB_NODE"] == "1"
        if bool(arguments.netdev) != bool(arguments.peer) or arguments.serve > bool(arguments.peer):
            parser.error("a run between two hosts needs both --netdev and --peer")
        if arguments.rps and (arguments.netdev or os.cpu_count() == 1):
            parser.error("--rps needs a veth pair and two CPUs: try `make bench-wall`")
    if os.geteuid() != 0:
        parser.error("making RDMA devices needs root")
    return arguments


def with_references(names: list[str]) -> list[Case]:
    """The named cases and those that they are compared with; or all."""
    wanted = {*names, *(CASES[name].versus or CASES[name].like for name in names)}
    return [case for case in CASES.values() if not names or case.name in wanted]


def compare(arguments: argparse.Namespace) -> None:
    """The command `speed`."""
    bed: Testbed = Veth(arguments.rps)
    if arguments.netdev:
        bed = TwoHosts(arguments.netdev, arguments.peer, arguments.serve)
    cases = with_references(arguments.cases)
    if arguments.driver:
        cases = [replace(c, driver=arguments.driver, goal=None) for c in cases if not c.like]
    if arguments.serve:
        speed.serve(bed, cases, arguments.repeat, arguments.scale)
        return
    rows = [*speed.summarise(cases, speed.measure(bed, cases, arguments.repeat, arguments.scale))]
    print(f"\n{speed.table(rows, arguments.counted)}")
    if arguments.json:
        speed.write_json(arguments.json, bed, arguments.counted, rows)


def main() -> None:
    """Run a command, and explain a failure without a traceback."""
    arguments = parse_arguments()
    try:
        if arguments.command == "demo":
            demo.show()
        elif arguments.command == "speed":
            compare(arguments)
        else:
            for name in arguments.cases or ["write"]:
                case = CASES[name]
                profiler.show(
                    case, arguments.driver or case.driver, arguments.scale, arguments.save
                )
    except (CommandError, OSError, ValueError) as error:
        sys.exit("\n".join([f"\nbench: {error}", *getattr(error, "__notes__", [])]))


main()
