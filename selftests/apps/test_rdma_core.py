#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""rdma-core's own Python tests: none may fail, and whatever passes on rxe must pass here."""

import gzip
import json
import sys
import tempfile
from collections import Counter
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from apps.programs import LOSSY
from lib import fabric, ktap
from lib.host import Host
from lib.traffic import DRIVER, crossing

SHIPPED = Path("/usr/share/doc/rdma-core/tests")
OTHER_HARDWARE = ("test_mlx5", "test_efa", "test_cuda")
HUGE_PAGES = Path("/sys/kernel/mm/hugepages/hugepages-2048kB/nr_hugepages")

Results = dict[str, tuple[str, str]]


def unpack(directory: Path) -> None:
    """Copy the tests, of which Debian compresses some."""
    directory.mkdir()
    for file in SHIPPED.glob("*.py*"):
        if not file.name.startswith(OTHER_HARDWARE):
            text = gzip.decompress(file.read_bytes()) if file.suffix == ".gz" else file.read_bytes()
            (directory / file.name.removesuffix(".gz")).write_bytes(text)


def impair_loopback(host: Host) -> None:
    """The tests keep both ends on one device. Datagrams (opcode df) cannot recover, and pass."""
    host.run("ethtool -K lo tso off gso off tx-udp-segmentation off")
    host.batch(
        "tc",
        "qdisc add dev lo root handle 1: prio",
        f"qdisc add dev lo parent 1:1 {LOSSY.netem()}",
        "filter add dev lo parent 1: protocol ip prio 1 u32 match u8 0xdf 0xff at 28 flowid 1:2",
        "filter add dev lo parent 1: protocol all prio 2 matchall flowid 1:1",
    )


@cache
def results(driver: str, lossy: bool) -> Results:
    """Each test's verdict and its explanation."""
    with fabric.direct(driver) as net, tempfile.TemporaryDirectory() as scratch:
        host = net.a
        unpack(Path(scratch, "tests"))
        # Two tests of on-demand paging skip without these.
        HUGE_PAGES.write_text("4")
        if lossy:
            impair_loopback(host)
        runner = Path(__file__).with_name("rdma_core_runner.py")
        command = [sys.executable, runner, scratch, "--dev", host.device, "--gid", host.gid_index()]
        with crossing((host,), 100_000) if driver == DRIVER else nullcontext():
            output = host.run(command, timeout=1800)
        if lossy:
            qdiscs = json.loads(host.run("tc -j -s qdisc show dev lo"))
            assert any(qdisc["drops"] for qdisc in qdiscs), "the link lost nothing"
    found = {name: (verdict, why) for name, verdict, why in map(json.loads, output.splitlines())}
    ktap.log(f"{driver}: {dict(Counter(verdict for verdict, _ in found.values()))}")
    return found


@ktap.mark("long", "clean", lossy=False)
@ktap.mark("long", "lossy", lossy=True)
def test_rdma_core(lossy: bool) -> None:
    """Compare with rxe on a clean link."""
    ours, rxe = results(DRIVER, lossy), results("rxe", False)
    wrong = [
        f"{name}: {verdict} (rxe: {rxe[name][0]})\n{why}"
        for name, (verdict, why) in ours.items()
        if verdict == "fail" or (verdict, rxe[name][0]) == ("skip", "pass")
    ]
    assert not wrong, "\n".join(wrong)


ktap.main()
