# SPDX-License-Identifier: GPL-2.0
"""The measurements behind `make resilience`. Documentation/multipath.rst has the method."""

import argparse
import json
import re
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from fnmatch import fnmatchcase
from functools import partial
from itertools import pairwise
from pathlib import Path

from bench.perftest import Run
from lib import fabric, process
from lib.fabric import Fabric
from lib.host import configure
from lib.process import CommandError

from . import topology
from .stream import KIB, MIB, Stream, streaming
from .topology import DEAD, link

Figures = dict[str, float]

TRANSPORTS = ("metaroce", "rxe", "cubic", "bbr")
LINK_MBIT = 200
# Percent of packets lost each way, by round trip in milliseconds.
LOSSES = {1: (0, 1, 5, 10), 20: (0, 1)}
PLANE_MBIT = 100
PLANES = (1, 4, 8)
ECMP_MBIT = (50, 100, 150, 200)
ECMP_HASHES = 3
CONNECTIONS = (400, 4000)
ALGORITHMS = ("tolerant", "baseline", "swift")

WRITE = Run("ib_write_bw", MIB)
TIMEOUT = 600


def write_mbit(net: Fabric, messages: int) -> float:
    """The goodput of ib_write_bw, or zero if it gives up on its peer."""
    try:
        _, output = net.run_pair(WRITE.command(f"-n {messages}"), timeout=TIMEOUT)
    except CommandError as error:
        if "Failed status 12" not in str(error):
            raise
        return 0
    # At these speeds the average in MiB/s has more digits than the message rate.
    row = next(line.split() for line in output.splitlines() if line.split()[:1] == [str(MIB)])
    return float(row[3]) * MIB * 8 / 1e6


def tcp_mbit(net: Fabric, algorithm: str) -> float:
    """The goodput of one TCP connection, without its first second."""
    process.run(f"modprobe tcp_{algorithm}")
    client = f"iperf3 -c {{peer}} -C {algorithm} --omit 1 --time 3 --json"
    _, output = net.run_pair("iperf3 -s -1", client, TIMEOUT)
    return float(json.loads(output)["end"]["sum_received"]["bits_per_second"]) / 1e6


def goodput(net: Fabric, transport: str, messages: int) -> float:
    """The goodput of any of the transports."""
    return write_mbit(net, messages) if driver_of(transport) else tcp_mbit(net, transport)


def driver_of(transport: str) -> str | None:
    """The RDMA driver that a transport needs."""
    return transport if transport in ("metaroce", "rxe") else None


def loss(transport: str, rtt_ms: int, percent: int) -> Figures:
    """One path that loses packets both ways."""
    # Every run lasts a few seconds, and rxe gets little through in that time.
    messages = max(5, 16 // (1 + percent)) if transport == "rxe" else 48
    with fabric.routed(link(LINK_MBIT, rtt_ms, percent), driver_of(transport)) as net:
        return {"mbit": goodput(net, transport, messages)}


def planes(count: int) -> Figures:
    """Equal planes."""
    with topology.planes(count, link(PLANE_MBIT)) as net:
        return {"mbit": write_mbit(net, 12 * count)}


def outage(count: int, silent: bool) -> Figures:
    """One of the planes fails for a second."""
    with topology.planes(count, link(PLANE_MBIT)) as net, streaming(net, MIB) as stream:

        def set_plane(up: bool, seconds: float) -> float:
            when = time.monotonic()
            if silent:
                net.set_faults(link(PLANE_MBIT) if up else DEAD, plane=1)
            else:
                topology.set_carrier(net, 1, net.a, up)
            time.sleep(seconds)
            return when

        time.sleep(1)
        failed = set_plane(False, 1)
        healed = set_plane(True, 1.5)
        stream.advance(2)
        return {
            "before_mbit": stream.mbit(failed - 0.5, failed - 0.05),
            "during_mbit": stream.mbit(failed, healed),
            "after_mbit": stream.mbit(healed + 1, healed + 1.5),
            "gap_ms": stream.longest_gap(failed, healed + 1.5) * 1000,
        }


def ecmp(transport: str) -> Figures:
    """Unequal paths, under several hash functions."""
    ours = transport == "metaroce"
    results = []
    # The others have one flow, which gets the speed of whichever path it hashes to.
    for seed in range(1, 1 + (ECMP_HASHES if ours else 1)):
        with topology.ecmp(len(ECMP_MBIT), driver=driver_of(transport), seed=seed) as net:
            for spine, rate in enumerate(ECMP_MBIT):
                net.set_faults(link(rate), plane=spine)
            results.append(goodput(net, transport, 96 if ours else 8))
    return {"mbit": statistics.mean(results), "least_mbit": min(results)}


def kernel_bytes() -> int:
    """The kernel's memory that objects can occupy."""
    fields = dict(line.split(":") for line in Path("/proc/meminfo").read_text().splitlines())
    return sum(int(fields[f].split()[0]) for f in ("SUnreclaim", "VmallocUsed", "Percpu")) * KIB


def ring_bytes(stream: Stream) -> int:
    """The size of the rings that a stream has mapped."""
    maps = Path(f"/proc/{stream.program.popen.pid}/maps").read_text()
    spans = re.findall(r"^(\w+)-(\w+) .*uverbs\d+$", maps, re.MULTILINE)
    return sum(int(end, 16) - int(start, 16) for start, end in spans)


def connections(qps: int) -> Figures:
    """Many queue pairs through one queue. Each makes four writes of 16 KiB, two at a time."""
    writes = 4
    with fabric.routed(link(LINK_MBIT)) as net:
        # Let RCU free what earlier measurements left.
        time.sleep(2)
        before = kernel_bytes()
        with streaming(net, 16 * KIB, qps, depth=2, writes=writes) as stream:
            stream.reach(qps * writes, TIMEOUT)
            time.sleep(1)
            memory = kernel_bytes() - before - ring_bytes(stream)
            start = stream.start
            times = [[start] for _ in range(qps)]
            for qp, when in stream.completions():
                times[qp].append(when)
        total = max(own[-1] for own in times) - start
        return {
            "ms_per_qp": total / qps * 1000,
            "longest_wait": max(b - a for own in times for a, b in pairwise(own)) / total,
            "idle_kib": memory / (2 * qps) / KIB,
            "drops": net.drops(),
        }


def loaded_path(algorithm: str) -> Figures:
    """The goodput of an algorithm, and the round trip that ping sees beside it."""
    with fabric.routed(link(LINK_MBIT)) as net:
        configure(net.a, cc=algorithm)
        with streaming(net, MIB) as stream:
            time.sleep(1)
            begin = time.monotonic()
            output = net.a.run(f"ping -n -c 100 -i 0.02 {net.b.ipv4}")
            end = time.monotonic()
            stream.advance(2)
            rtts = [float(rtt) for rtt in re.findall(r"time=([\d.]+)", output)]
            return {"mbit": stream.mbit(begin, end), "rtt_ms": statistics.mean(rtts)}


def measurements() -> Iterator[tuple[str, Callable[[], Figures]]]:
    """Every measurement, by name."""
    for transport in TRANSPORTS:
        for rtt_ms, percents in LOSSES.items():
            for percent in percents:
                name = f"loss/{transport}/{rtt_ms}ms/{percent}"
                yield name, partial(loss, transport, rtt_ms, percent)
    for count in PLANES:
        yield f"planes/{count}", partial(planes, count)
    for count in PLANES[1:]:
        yield f"outage/{count}/silent", partial(outage, count, True)
        yield f"outage/{count}/carrier", partial(outage, count, False)
    for transport in TRANSPORTS:
        yield f"ecmp/{transport}", partial(ecmp, transport)
    for qps in CONNECTIONS:
        yield f"connections/{qps}", partial(connections, qps)
    for algorithm in ALGORITHMS:
        yield f"delay/{algorithm}", partial(loaded_path, algorithm)


def main() -> None:
    """Make the chosen measurements, and save their figures as they come."""
    parser = argparse.ArgumentParser(prog="python3 -m fabric.measure", description=__doc__)
    parser.add_argument("results", type=Path, help="the JSON file to write")
    parser.add_argument("names", nargs="*", help="only the measurements whose names start so")
    arguments = parser.parse_args()
    prefixes = arguments.names or ["*"]
    chosen = {
        name: measure
        for prefix in prefixes
        for name, measure in measurements()
        if fnmatchcase(f"{name}/", f"{prefix}/*")
    }
    if not chosen:
        parser.error(f"the measurements are: {' '.join(name for name, _ in measurements())}")

    results: dict[str, Figures] = {}
    for number, (name, measure) in enumerate(chosen.items(), 1):
        print(f"[{number}/{len(chosen)}] {name}:", end=" ", flush=True)
        try:
            results[name] = measure()
        except (CommandError, TimeoutError) as error:
            print("failed", error, *getattr(error, "__notes__", []), sep="\n")
            continue
        print(", ".join(f"{key} {value:.4g}" for key, value in results[name].items()), flush=True)
        arguments.results.write_text(json.dumps(results, indent=1) + "\n")
    if failed := chosen.keys() - results.keys():
        sys.exit(f"failed: {' '.join(sorted(failed))}")


if __name__ == "__main__":
    main()
