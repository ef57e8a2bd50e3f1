#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Random verbs programs, valid and invalid, have the same results in both protocols as on rxe.

$SEEDS, such as "7 12", replaces a case's seeds, and then each whole trace is shown.
"""

import os
import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from lib import fabric, harness, ktap
from lib.fabric import Fabric
from verbs.differences import DIFFERENCES, Results

# A program whose traces differ runs again and waits this much longer for late results.
PATIENT = 16
SHOWN = 12


@dataclass
class Step:
    action: str
    results: Results = field(default_factory=dict)

    @property
    def ends(self) -> dict[str, str]:
        """Which of a and b is the local end, and which the remote one."""
        return dict(zip(("local", "remote"), "ab" if ": a " in self.action else "ba", strict=True))


Trace = list[Step]


def traces(net: Fabric, seeds: Iterable[int], effort: int = 1) -> dict[int, Trace]:
    """Each program's steps. An action begins with the program's set-up."""
    env = {"SEEDS": " ".join(map(str, seeds))}
    with harness.start("verbs_random", net, effort=effort, env=env) as program:
        output = program.wait(harness.TIMEOUT)
    found: dict[int, Trace] = {}
    for line in output.splitlines():
        name, _, value = line.partition(" ")
        if name == "program":
            seed, _, setup = value.partition(" ")
            trace = found[int(seed)] = []
        elif name == "step":
            trace.append(Step(f"{setup}: {value}"))
        elif name.startswith(("returned", "local.", "remote.")):
            trace[-1].results[name] = value
    return found


def same_course(ours: Results, theirs: Results) -> bool:
    """Whether a step left both programs in the same state, so that the next can be compared."""

    def effects(results: Results) -> Results:
        return {
            name: re.sub(r":\S+", "", value) if name.endswith(("send", "recv")) else value
            for name, value in results.items()
            if not name.endswith("events")
        }

    return effects(ours) == effects(theirs)


def compare(ours: Trace, theirs: Trace, met: Counter[str]) -> str | None:
    """The first difference that is not listed. `met` counts the listed ones, and the steps."""
    failed: set[str] = set()
    for number, (our, their) in enumerate(zip(ours, theirs, strict=False)):
        assert our.action == their.action, f"the programs differ:\n{our.action}\n{their.action}"
        right = their.results
        stopped = "".join(f" {end}_was_stopped" for end in our.ends if our.ends[end] in failed)
        failed = {our.ends[end] for end in our.ends if our.results[f"{end}.state"] == "ERR"}
        for known in DIFFERENCES:
            right, before = known.apply(our.action + stopped, our.results, right), right
            met[known.reason] += right != before
        if right != our.results:
            lines = [f"step {number}, {our.action}"]
            for name in sorted(our.results.keys() | right.keys()):
                if (found := our.results.get(name, "-")) != (wanted := right.get(name, "-")):
                    on_rxe = their.results.get(name, "-")
                    lines.append(f"  {name} is {found}, not {wanted} (rxe: {on_rxe})")
            return "\n".join(lines)
        met["steps compared"] += 1
        if not same_course(our.results, their.results):
            return None
    assert len(ours) == len(theirs)
    return None


@ktap.mark("quick", "few", seeds=range(1, 26))
@ktap.mark("long", "many", seeds=range(26, 1500))
@ktap.mark("quick", "rocev2/few", seeds=range(1, 11), driver="rocev2")
@ktap.mark("long", "rocev2/many", seeds=range(11, 1000), driver="rocev2")
def test_same_as_rxe(seeds: Iterable[int], driver: str = "metaroce") -> None:
    chosen = [int(seed) for seed in os.environ.get("SEEDS", "").split()]
    pending = chosen or list(seeds)
    met: Counter[str] = Counter()
    with fabric.direct(driver) as metaroce, fabric.direct("rxe") as rxe:
        for effort in (PATIENT,) if chosen else (1, PATIENT):
            ours, theirs = (traces(net, pending, effort) for net in (metaroce, rxe))
            found = {seed: compare(ours[seed], theirs[seed], met) for seed in pending}
            pending = [seed for seed in pending if found[seed]]
            if not pending:
                break
    for seed in chosen:
        for step in ours[seed]:
            ktap.log(f"{step.action}\n  {step.results}")
    ktap.log("\n".join(f"{count:6} {name}" for name, count in (+met).most_common()))
    for seed in pending[:SHOWN]:
        ktap.log(f"seed {seed}, {found[seed]}")
    assert not pending, f"these seeds differ: {pending}"
    assert met["steps compared"]


ktap.main()
