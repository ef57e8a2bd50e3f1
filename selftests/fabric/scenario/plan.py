# SPDX-License-Identifier: GPL-2.0
"""The plan that `metaroce-sim plan` makes of a scenario, which it has checked.

Numbers of nodes, links, workloads and connections are positions in the variant's lists. Times are
nanoseconds from the start of the run.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

VERSION = 1
TCP = ("cubic", "bbr")

Settings = dict[str, str]


@dataclass(frozen=True)
class Properties:
    """What one direction of a cable does."""

    state: str
    mbps: int
    delay_ns: int
    queue_bytes: int | None
    ecn_bytes: list[int] | None
    loss: float
    trim: bool
    jitter_ns: int
    reorder: float
    policer_mbps: int | None
    burst_bytes: int


@dataclass(frozen=True)
class Link:
    """One direction of a cable. Link N ^ 1 is the other."""

    source: int
    target: int
    plane: int
    properties: Properties


@dataclass(frozen=True)
class Route:
    """A switch's equal-cost links toward some hosts."""

    switch: int
    hosts: list[int]
    via: list[int]


@dataclass(frozen=True)
class Workload:
    """What a group of connections or commands has in common."""

    name: str
    kind: str
    transport: str
    settings: Settings
    start_ns: int
    ideal_ns: int | None


@dataclass(frozen=True)
class Connection:
    """A queue pair or a TCP connection that writes one way."""

    name: str
    workload: int
    source: int
    target: int
    sizes: list[int]
    count: int | None
    depth: int
    start_ns: int
    period_ns: int
    # Message N waits until each of these has delivered N + 1 - lead messages.
    after: list[int]
    lead: int
    # Of its path, when nothing else uses the fabric.
    mbps: float
    rtt_ns: int

    def size(self, message: int) -> int:
        """The bytes of a message."""
        return self.sizes[message % len(self.sizes)]


@dataclass(frozen=True)
class Command:
    """A line for the shell of a host."""

    workload: int
    host: int
    run: str
    start_ns: int
    background: bool


@dataclass(frozen=True)
class Event:
    """New properties for some links, and perhaps new routes in place of all."""

    at_ns: int
    links: dict[int, Properties]
    routes: list[Route] | None


@dataclass(frozen=True)
class Variant:
    """One run. The first `hosts` of its nodes are hosts, and the rest are switches."""

    name: str
    variant: str
    sweep: str | None
    sweep_value: float | None
    ideal_bps: float | None
    ideal_ns: int | None
    seed: int
    mtu: int
    spray: bool
    duration_ns: int
    # How long it would last on an ideal fabric.
    expected_ns: int
    warm_up_ns: int
    interval_ns: int
    settings: Settings
    bpf: str | None
    hosts: int
    names: list[str]
    links: list[Link]
    routes: list[Route]
    workloads: list[Workload]
    connections: list[Connection]
    commands: list[Command]
    events: list[Event]

    def uplinks(self) -> list[int]:
        """The links that leave hosts, in the order of their planes."""
        numbers = [number for number, link in enumerate(self.links) if link.source < self.hosts]
        return sorted(numbers, key=lambda number: self.links[number].plane)

    def is_response(self, connection: Connection) -> bool:
        """Whether a connection carries the responses to another's requests."""
        is_exchange = self.workloads[connection.workload].kind == "request-response"
        return is_exchange and bool(connection.after) and not connection.lead

    def history(self, link: int) -> list[Properties]:
        """All the properties that a link has during the run."""
        later = (event.links[link] for event in self.events if link in event.links)
        return [self.links[link].properties, *later]


@dataclass(frozen=True)
class Plan:
    """The runs, and the directory in which their commands start."""

    directory: str
    variants: list[Variant]


def _make[T](kind: type[T], fields: dict[str, Any], **others: object) -> T:
    known = fields | {"source": fields.get("from"), "target": fields.get("to")} | others
    return kind(**{name: known[name] for name in kind.__annotations__})


def _event(fields: dict[str, Any]) -> Event:
    links = {link["link"]: _make(Properties, link) for link in fields["links"]}
    routes = fields["routes"] and [_make(Route, route) for route in fields["routes"]]
    return Event(fields["at_ns"], links, routes)


def _variant(fields: dict[str, Any]) -> Variant:
    return _make(
        Variant,
        fields,
        names=[node["name"] for node in fields["nodes"]],
        links=[_make(Link, link, properties=_make(Properties, link)) for link in fields["links"]],
        routes=[_make(Route, route) for route in fields["routes"]],
        workloads=[_make(Workload, workload) for workload in fields["workloads"]],
        connections=[_make(Connection, connection) for connection in fields["connections"]],
        commands=[_make(Command, command) for command in fields["commands"]],
        events=[_event(event) for event in fields["events"]],
    )


def load(directory: Path) -> Plan:
    """Read the plan in an experiment's directory."""
    fields = json.loads((directory / "plan.json").read_bytes())
    if fields["version"] != VERSION:
        raise ValueError(f"the plan has version {fields['version']}, not {VERSION}")
    return Plan(fields["directory"], [_variant(variant) for variant in fields["variants"]])
