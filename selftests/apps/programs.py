# SPDX-License-Identifier: GPL-2.0
"""The user-space programs under test: how each is run, and what it must print."""

import re
import shutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from lib import ktap
from lib.fabric import Fabric, Faults
from lib.process import CommandError, Process
from lib.traffic import crossing, over

KIB = 1024
LOSSY = Faults(loss=1, reorder=25, delay_ms=0.5)
# How long one end may outlive the other.
LINGER = 20
# These choose the transport and the device. UCX would otherwise use shared memory or TCP.
UCX_TRANSPORTS = "UCX_TLS=rc_verbs,ud_verbs,self"
UCX = f"env {UCX_TRANSPORTS} UCX_NET_DEVICES={{dev}}:1"
# These errors are right. UCX's default fence is a remote flush, which needs a key that it makes
# only for mlx5. On any other device, rxe too, it logs an error, posts nothing and carries on.
COMPLAINT = re.compile(r"invalid data|mismatch|corrupt| ERROR (?!.*flush.* ([Uu]n|not )supported)")
NO_LISTENER = "RDMA_CM_EVENT_REJECTED; error: 8."


class Stranded(CommandError):
    """One end went on, while the other still waited for an acknowledgment."""


@dataclass(frozen=True)
class Pair:
    """A server and its client, in the terms of `Fabric.pair`."""

    server: str
    client: str | None
    # Bytes that must cross the devices.
    payload: int
    # A pattern for the client's output.
    result: str
    # The program uses UC or UD, and waits for ever if a message is lost.
    unreliable: bool = False
    # The server's TCP port, if that is not its first listener.
    port: int | None = None

    def __call__(self, net: Fabric) -> None:
        """Run both ends.

        These programs exit without a handshake, so on any device, losing the very last
        acknowledgment strands one end. And with -R, perftest's server listens only after an
        exchange: if that ends late, its client is rejected. Either earns a single second try.
        """
        try:
            self._run(net)
        except Stranded as error:
            if not net.routers:
                raise
            ktap.log(f"trying again: {error}")
            self._run(net)

    def _run(self, net: Fabric) -> None:
        with (
            crossing(net.hosts, self.payload),
            net.pair(self.server, self.client, port=self.port) as ends,
        ):
            server, client = ends
            _finish(server, client)
        assert re.search(self.result, client.output), client.output
        for end in ends:
            assert not COMPLAINT.search(end.output), end.output


def _finish(server: Process, client: Process) -> None:
    client.wait_until(
        lambda: server.status is not None or client.status is not None, "the end", 240
    )
    first, last = (client, server) if client.status is not None else (server, client)
    try:
        first.wait()
    except CommandError as error:
        error.add_note(f"The other end's output:\n{last.output[-4000:]}")
        if NO_LISTENER in first.output:
            raise Stranded(str(error)) from None
        raise
    try:
        last.wait(LINGER)
    except CommandError as error:
        if re.search("still running|retry counter exceeded", str(error)):
            raise Stranded(str(error)) from None
        raise


Program = Callable[[Fabric], None]


def on_both_links(programs: Mapping[str, Program]) -> Iterator[ktap.Case]:
    """The cases NAME/clean and NAME/lossy of each program."""

    def run(program: Program, faults: Faults | None) -> None:
        if faults and isinstance(program, Pair) and program.unreliable:
            faults = replace(faults, loss=0)
        with over(faults) as net:
            program(net)

    for name, program in programs.items():
        for link, faults in (("clean", None), ("lossy", LOSSY)):
            yield ktap.Case(f"{name}/{link}", partial(run, program, faults))


def require(file: str, packages: str) -> None:
    """Skip the case unless a command, or a file with an absolute path, is installed."""
    if not (Path(file).exists() if file.startswith("/") else shutil.which(file)):
        raise ktap.Skip(f"needs the lab's --packages {packages}")


def pingpong(kind: str, options: str = "", size: int = 8 * KIB) -> Pair:
    """One of libibverbs' examples, checking its buffer."""
    command = f"ibv_{kind}_pingpong -d {{dev}} -g {{gid}} -c -s {size} -n 200 {options}"
    return Pair(command, None, 400 * size, "200 iters in", unreliable=kind in ("uc", "ud"))


def perftest(test: str, rdma_cm: bool) -> Pair:
    """ib_TEST, connected through rdma_cm or by exchanging QP numbers."""
    size = 8 if "atomic" in test else 32 * KIB if test.endswith("bw") else 6 * KIB
    count = 800 if "atomic" in test else 400
    options = ("-R" if rdma_cm else "-x {gid}") + ("" if "atomic" in test else f" -s {size}")
    command = f"ib_{test} -d {{dev}} -F -n {count} {options}"
    return Pair(command, None, size * count, rf"\n +{size} +{count} +\d")


def libfabric(provider: str, endpoint: str) -> Pair:
    """fi_pingpong, checking its data."""
    command = f"fi_pingpong -p {provider} -e {endpoint} -d {{dev}} -c -S 65536 -I 50"
    return Pair(command, None, 100 * 64 * KIB, r"64k +50 +=50 ")


def ucx(test: str, size: int, count: int) -> Pair:
    """ucx_perftest, whose client tells the server what to run."""
    client = f"{UCX} ucx_perftest {{peer}} -P 0 -t {test} -s {size} -n {count} -w 10"
    # Even with -P 0 it starts MPI, which listens on ports of its own.
    return Pair(f"{UCX} ucx_perftest -P 0", client, size * count, rf"Final: +{count} ", port=13337)


def fio(verb: str, receives: int = 16) -> Pair:
    """fio's rdma engine. It allows no RNR retry, and has 16 of its 512 sends in flight."""
    command = "fio --name=rdma --thread --ioengine=rdma --port=8998 --bs=4k --size=2m"
    server = f"{command} --iodepth={receives} --rw=read"
    client = f"{command} --iodepth=16 --rw=write --hostname={{peer}} --verb={verb}"
    return Pair(server, client, 2048 * KIB, r"issued rwts: total=0,512,")


PERFTESTS = [
    f"{verb}_{kind}" for verb in ("write", "read", "send", "atomic") for kind in ("bw", "lat")
]

PAIRS = {
    "ibv_rc_pingpong": pingpong("rc"),
    "ibv_rc_pingpong_events": pingpong("rc", "-e"),
    "ibv_rc_pingpong_wr_calls": pingpong("rc", "-N"),
    "ibv_srq_pingpong": pingpong("srq"),
    # One packet, because UC drops a message whose packets are reordered.
    "ibv_uc_pingpong": pingpong("uc", size=KIB),
    "ibv_ud_pingpong": pingpong("ud", size=KIB),
    **{f"ib_{test}": perftest(test, rdma_cm=False) for test in PERFTESTS},
    **{f"ib_{test}_cm": perftest(test, rdma_cm=True) for test in PERFTESTS},
    "rping": Pair(
        "rping -s -a {addr} -V -S 30000 -C 100",
        "rping -c -a {peer} -V -S 30000 -C 100 -d",
        200 * 30000,
        "rping_free_buffers",
    ),
    "ucmatose": Pair(
        "ucmatose -b {addr} -c 4 -C 50 -S 16384",
        "ucmatose -s {peer} -c 4 -C 50 -S 16384",
        400 * 16 * KIB,
        "return status 0",
    ),
    "rstream": Pair(
        "rstream -b {addr} -T v -S 65536 -C 10 -I 5",
        "rstream -s {peer} -T v -S 65536 -C 10 -I 5",
        100 * 64 * KIB,
        r"custom +64k +10 +5 ",
    ),
    "fio_send": fio("send"),
    "fi_pingpong_msg": libfabric("verbs", "msg"),
    "fi_pingpong_rdm": libfabric("verbs;ofi_rxm", "rdm"),
    "ucx_tag_lat": ucx("tag_lat", 4 * KIB, 400),
    "ucx_tag_bw": ucx("tag_bw", 256 * KIB, 50),
    "ucx_put_lat": ucx("ucp_put_lat", 4 * KIB, 400),
    "ucx_put_bw": ucx("ucp_put_bw", 64 * KIB, 200),
    "ucx_get": ucx("ucp_get", 64 * KIB, 200),
    "ucx_add": ucx("ucp_add", 8, 1000),
    "ucx_fadd": ucx("ucp_fadd", 8, 800),
    "ucx_cswap": ucx("ucp_cswap", 8, 800),
}
