# SPDX-License-Identifier: GPL-2.0
"""Runs each variant of the plan in DIRECTORY, as root in the guest, and records it there."""

import gc
import json
import os
import select
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path

from lib.process import CommandError, run

from . import switches
from .commands import Commands, prepared
from .network import Network, network
from .plan import Event, Plan, load
from .recording import Recording, Sampler
from .traffic import Traffic, connected

NS = 1_000_000_000
# For the greetings of new queue pairs.
SETTLE_SECONDS = 0.05
PROGRESS_STEPS = 8
# The part of an interval by which a sample may be late, and still have its planned time.
PUNCTUAL = 0.1

Step = tuple[int, Callable[[], None]]


def show(text: str, end: str = "") -> None:
    """Tell the user how far it is."""
    print(text, end=end, file=sys.stderr, flush=True)


@contextmanager
def on_time() -> Iterator[None]:
    """Let neither commands nor the garbage collector delay an event or a sample."""
    os.sched_setscheduler(0, os.SCHED_FIFO | os.SCHED_RESET_ON_FORK, os.sched_param(1))
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
        os.sched_setscheduler(0, os.SCHED_OTHER, os.sched_param(0))


@contextmanager
def algorithm(file: Path) -> Iterator[None]:
    """Keep the congestion control of a BPF object loaded."""
    names = json.loads(run(["metaroce", "cc", "load", "--replace", "--json", file]))["loaded"]
    try:
        yield
    finally:
        for name in names:
            run(["metaroce", "cc", "unload", name])


class Run:
    """The course of one variant, on a network whose connections are made."""

    def __init__(
        self, net: Network, traffic: Traffic, commands: Commands, sampler: Sampler
    ) -> None:
        self._net, self._traffic, self._commands, self._sampler = net, traffic, commands, sampler
        self._recording = Recording(watched=sampler.watched)
        self._origin = 0
        variant = net.variant
        self._unfinished = sum(not command.background for command in variant.commands)
        self._unfinished += any(connection.count for connection in variant.connections)

    def record(self) -> Recording:
        """Run it."""
        net, recording, steps = self._net, self._recording, self._steps()
        time.sleep(SETTLE_SECONDS)
        for number, link in enumerate(net.variant.links):
            net.set_link(number, link.properties)
        with on_time():
            recording.samples.append(self._sampler.take(0, is_boundary=True))
            self._origin = time.monotonic_ns()
            self._traffic.order()
            for due, step in steps:
                if not self._wait_until(due):
                    self._sample(self._now(), True)
                    break
                step()
            recording.traffic = self._traffic.finish()
        return recording

    def _now(self) -> int:
        return time.monotonic_ns() - self._origin

    def _steps(self) -> list[Step]:
        """All that is to be done, in order."""
        variant = self._net.variant
        end = variant.duration_ns
        times = [*range(variant.interval_ns, end, variant.interval_ns), end]
        boundaries = (variant.warm_up_ns // variant.interval_ns * variant.interval_ns, end)
        steps: list[Step] = [(due, partial(self._sample, due, due in boundaries)) for due in times]
        for event in variant.events:
            table = None if event.routes is None else self._net.switches.prepare(event.routes)
            steps.append((event.at_ns, partial(self._apply, event, table)))
        for number, command in enumerate(variant.commands):
            steps.append((command.start_ns, partial(self._commands.start, number)))
        due = stride = max(variant.expected_ns // PROGRESS_STEPS, 1)
        while due < end:
            steps.append((due, partial(show, f" {due / NS:.3g}s")))
            due += max(stride, due // PROGRESS_STEPS)
        return sorted((step for step in steps if step[0] <= end), key=lambda step: step[0])

    def _wait_until(self, due: int) -> bool:
        """Returns False as soon as all finite work is done."""
        commands = self._net.variant.commands
        while True:
            sources = [self._traffic.fileno(), *self._commands.running]
            ready, _, _ = select.select(sources, [], [], max(due - self._now(), 0) / NS)
            if not ready:
                return True
            if ready[0] == self._traffic.fileno():
                self._traffic.confirm_done()
            elif commands[self._commands.reap(ready[0], self._now()).command].background:
                continue
            self._unfinished -= 1
            if not self._unfinished:
                return False

    def _sample(self, due: int, is_boundary: bool) -> None:
        """A sample that is late has its true time, and stands for those that it has overtaken."""
        now, last = self._now(), self._recording.samples[-1].time_ns
        if due <= last and not is_boundary:
            return
        is_punctual = last < due and now - due < self._net.variant.interval_ns * PUNCTUAL
        time_ns = due if is_punctual else now
        self._traffic.order()
        self._recording.samples.append(self._sampler.take(time_ns, is_boundary))

    def _apply(self, event: Event, routes: bytes | None) -> None:
        if routes is not None:
            self._net.switches.set_routes(routes)
        for number, properties in event.links.items():
            self._net.set_link(number, properties)


def record(plan: Plan, number: int, directory: Path, state: switches.Switches) -> Recording:
    """Set a variant up, run it, and take it down."""
    variant = plan.variants[number]
    with ExitStack() as stack:
        if variant.bpf:
            stack.enter_context(algorithm(directory / f"raw/{number}.bpf.o"))
        net = stack.enter_context(network(variant, state))
        commands = stack.enter_context(prepared(net, plan.directory))
        traffic = stack.enter_context(connected(net))
        recording = Run(net, traffic, commands, Sampler(net, traffic.numbers, stack)).record()
        recording.outcomes = commands.finish(recording.samples[-1].time_ns, directory, number)
    return recording


def main() -> None:
    """A variant that fails is recorded as such, and the others still run."""
    directory = Path(sys.argv[1])
    plan = load(directory)
    with switches.loaded() as state:
        for number, variant in enumerate(plan.variants):
            count = f"{number + 1}/{len(plan.variants)}"
            show(f"[{count}] {variant.name}".strip() + f", about {variant.expected_ns / NS:.3g}s:")
            try:
                recording = record(plan, number, directory, state)
            except (CommandError, OSError, ValueError) as error:
                recording = Recording(error=str(error).strip())
            recording.save(directory, number)
            show(" failed" if recording.error else " done", end="\n")


if __name__ == "__main__":
    main()
