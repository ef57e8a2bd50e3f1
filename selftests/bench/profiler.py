# SPDX-License-Identifier: GPL-2.0
"""Where the time of a case goes, from perf's samples of the clock."""

import signal
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from lib.process import Process, run

from .cases import Case
from .perftest import Metric
from .testbed import TIMEOUT, Veth

# A prime, so that the samples do not keep step with a loop.
PERIOD_NS = 49_999
BLOCK = 4096
FUNCTIONS_SHOWN = 40


@dataclass(frozen=True)
class Sample:
    """Where the CPU was: `image` is the kernel, a module or a program."""

    function: str
    image: str

    @classmethod
    def parse(cls, line: str) -> "Sample":
        """Read `ADDRESS FUNCTION+OFFSET (IMAGE)`."""
        place, _, image = line.split(maxsplit=1)[1].rpartition(" (")
        name = Path(image.strip("[])")).name.split(".")[0]
        return cls(place.partition("+0x")[0], name)


def record(case: Case, driver: str, scale: int) -> tuple[float, list[str]]:
    """Run a case. Returns its figure, and a line for each sample taken while packets moved."""
    with Veth().connect(driver, case.link) as runner, tempfile.TemporaryDirectory() as directory:
        data = Path(directory, "perf.data")
        options = f"-a -e cpu-clock -c {PERIOD_NS} --no-buildid --no-bpf-event -o {data}"
        with Process(f"perf record {options}") as perf:
            perf.wait_until(lambda: data.exists() and data.stat().st_size, "perf to start")
            figure = case.run.figure(runner(case.command(scale)))
            perf.kill(signal.SIGINT)
        lines = run(
            f"perf script -i {data} --no-demangle -F ip,sym,symoff,dso", TIMEOUT
        ).splitlines()
    # Every packet has a CRC, and perftest's set-up computes none.
    mark = "bench_verbs" if case.run.program == "deregister" else "crc32"
    busy = [number for number, line in enumerate(lines) if mark in line]
    if not busy:
        raise ValueError("perf took no sample of the data path")
    return figure, lines[busy[0] : busy[-1] + 1]


def show(case: Case, driver: str, scale: int, save: Path | None) -> None:
    """Print the cost of each function. On the counted clock, nanoseconds are instructions."""
    figure, lines = record(case, driver, scale)
    if save:
        save.mkdir(parents=True, exist_ok=True)
        (save / f"{case.name}.txt").write_text("\n".join(lines) + "\n")
    units, unit = case.run.operations(case.iterations * scale, case.queue_pairs), "operation"
    if case.run.metric is Metric.BANDWIDTH:
        units, unit = units * case.run.size // BLOCK, "4 KiB"
    elif case.run.metric is Metric.LATENCY:
        units *= 2
    samples = [Sample.parse(line) for line in lines]

    def row(count: int, name: str) -> str:
        return f"{count * PERIOD_NS / units:8.0f} {count / len(samples):6.1%}  {name}"

    functions = Counter(samples).most_common(FUNCTIONS_SHOWN)
    names = run("c++filt --no-verbose", stdin="".join(f"{s.function}\n" for s, _ in functions))
    print(f"{driver}, {case.title}: {figure:.4g} {case.run.metric} while sampled")
    print(row(len(samples), f"ns for each {unit}, both ends together"), end="\n\n")
    for image, count in Counter(sample.image for sample in samples).most_common():
        print(row(count, image))
    print()
    for (sample, count), name in zip(functions, names.splitlines(), strict=True):
        print(row(count, f"{name[:100]} [{sample.image}]"))
    print()
