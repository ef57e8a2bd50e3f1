# SPDX-License-Identifier: GPL-2.0
"""What a rule is."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from wire.frame import Frame
from wire.history import Facts, History
from wire.packet import Packet

Verdict = bool | None
"""None: the rule says nothing of this packet, or needs a fact that was not given."""


class Context(NamedTuple):
    frame: Frame
    history: History
    """The packet's connection, up to the packet before it."""
    facts: Facts


@dataclass(frozen=True)
class Rule:
    name: str
    text: str
    format: type[Packet]
    opcodes: Collection[int] | None
    judge: Callable[[Any, Context], Verdict]

    def covers(self, packet: Packet) -> bool:
        wanted = self.opcodes is None or packet.opcode in self.opcodes
        return wanted and isinstance(packet, self.format)


def rule[P: Packet](
    packet_format: type[P], opcodes: Collection[int] | None = None
) -> Callable[[Callable[[P, Context], Verdict]], Rule]:
    """Makes a function the rule for packets of one format, and of some opcodes if given."""
    return lambda judge: Rule(judge.__name__, judge.__doc__ or "", packet_format, opcodes, judge)


def matches(value: int | None, fact: int | None) -> Verdict:
    return None if fact is None else value == fact


def within_link_rate(rate: int, facts: Facts) -> Verdict:
    return None if facts.link_gbps is None else rate <= facts.link_gbps


def is_port_set(ports: int, facts: Facts) -> Verdict:
    return None if facts.ports is None else ports in (0, facts.ports)
