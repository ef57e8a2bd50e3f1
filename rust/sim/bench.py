#!/usr/bin/python3
# SPDX-License-Identifier: GPL-2.0
"""Shows that the simulator's time and memory grow no faster than the packets that it simulates."""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

SCENARIO = Path(__file__).resolve().parents[2] / "examples/scenarios/scale.toml"
# Hosts, and the MiB that each sends. The second row of each pair has four times the packets.
PAIRS = (((256, 4), (1024, 4)), ((1024, 1), (1024, 4)))
# Larger tables miss the processor's caches more often.
TOLERANCE = 1.5


def cost(program: str, hosts: int, mib: int) -> tuple[int, float, float]:
    """The packets of one run with its report, its processor seconds, and its peak memory in MiB."""
    with tempfile.TemporaryDirectory() as out:
        command = [program, "run", str(SCENARIO), "--out", out]
        command += ["--set", f"topology.hosts={hosts}", "--set", f"workload.count={mib}"]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            output = child.stdout.read()
            _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"the run with {hosts} hosts failed")
    return int(output.split()[0]), usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def main() -> int:
    """Returns 1 if either grows too fast."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", help="metaroce-sim")
    program = parser.parse_args().program
    costs = {}
    print("Hosts  Packets  Seconds  us/packet  MiB")
    for hosts, mib in sorted({size for pair in PAIRS for size in pair}):
        packets, seconds, memory = costs[hosts, mib] = cost(program, hosts, mib)
        each = seconds / packets * 1e6
        print(f"{hosts:5}  {packets:7}  {seconds:7.2f}  {each:9.2f}  {memory:3.0f}", flush=True)
    missed = False
    for small, large in PAIRS:
        packets, time, memory = (b / a for a, b in zip(costs[small], costs[large], strict=True))
        met = max(time, memory) <= TOLERANCE * packets
        missed |= not met
        print(
            f"{'More hosts' if large[0] > small[0] else 'A longer run'}: {packets:.1f} times the "
            f"packets, {time:.1f} times the time, {memory:.1f} times the memory: "
            + ("met" if met else "MISSED")
        )
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
