#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Mutated RoCEv2 packets with a right ICRC, floods, and the robust suite's races and rings."""

from lib import fabric, harness, ktap
from lib.traffic import counting, crossing
from roce import links

# The mutants must get far enough to meet each of these.
REACHED = (
    *("data_received", "acks_received", "datagrams_received", "duplicates"),
    *("drop_crc", "drop_short", "drop_version", "drop_pkey", "drop_no_qp", "out_of_sequence"),
    *("nak_access_sent", "nak_invalid_sent"),
)
MUTATIONS = "reliable_connection unreliable_connection datagrams"


def inject(net: fabric.Fabric, cases: str, effort: int) -> None:
    """The program sends from a's namespace."""
    with harness.quiet_log(), net.a.entered():
        harness.run("roce_packets", net, cases, harness.LONG_TIMEOUT, effort=effort)


@ktap.mark("quick", "x1", effort=1)
@ktap.mark("debug", "x100", effort=100)
def test_mutations(effort: int) -> None:
    """A peer sends nonsense: 10,000 packets times `effort`."""
    with links.link("ours") as net:
        with counting(net.b) as moved:
            inject(net, MUTATIONS, effort)
        ktap.log(" ".join(f"{name}={count}" for name, count in moved[0].items()))
        assert not (missed := [name for name in REACHED if not moved[0][name]]), missed


@ktap.mark("long", "x1", effort=1)
@ktap.mark("debug", "x100", effort=100)
def test_floods(effort: int) -> None:
    with links.link("ours") as net:
        inject(net, " ".join(f"!{name}" for name in MUTATIONS.split()), effort)


@ktap.mark("long", "x1", effort=1)
@ktap.mark("debug", "x10", effort=10)
def test_races(effort: int) -> None:
    """Objects go while packets for them arrive on another CPU. Only MetaRoCE has tags."""
    with links.link("ours") as net, crossing(net.hosts, 1):
        cases = "!threads_change_states_and_tags_at_once"
        harness.run("robust_races", net, cases, harness.LONG_TIMEOUT, effort=effort)


@ktap.mark("long", "x1", effort=1)
@ktap.mark("debug", "x10", effort=10)
def test_rings(effort: int) -> None:
    """An unprivileged process writes nonsense in the rings of RC and UD queue pairs."""
    with links.link("ours") as net, harness.quiet_log():
        cases = "scribbled_connection scribbled_datagram_queues"
        harness.run("robust_rings", net, cases, harness.LONG_TIMEOUT, effort=effort)


ktap.main()
