# SPDX-License-Identifier: GPL-2.0
"""Checks what one endpoint sent against the rules of section 9.2 of MetaRoCE 1.0.

Capture at that endpoint, from before its first packet, with segmentation and checksum offloads
off. Exits with 1 if a rule is broken.
"""

import argparse
import ipaddress
import sys
from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from wire.frame import CaptureError, Frame, read_pcap
from wire.history import Facts, History
from wire.packet import UDP_PORT, Echo, Malformed, Op, Packet, decode
from wire.rules import RULES, Context, Rule


class Violation(NamedTuple):
    number: int
    rule: str
    detail: str

    def __str__(self) -> str:
        return f"frame {self.number} breaks {self.rule}: {self.detail}"


class Checker:
    """Judges the frames that come from `addresses`, in the light of those that go there."""

    def __init__(self, addresses: Collection[str], facts: Facts) -> None:
        self.facts = facts
        self.violations: list[Violation] = []
        self.judged: Counter[str] = Counter()
        """How many packets each rule has had something to say about."""
        self._addresses = addresses
        self._connections: dict[tuple[int, int], History] = defaultdict(History)
        self._rules: dict[tuple[type[Packet], int], list[Rule]] = {}

    def observe(self, number: int, frame: Frame) -> Packet | None:
        """Takes the next frame of the capture. Returns its packet if it is the endpoint's own."""
        outbound = frame.source in self._addresses
        try:
            packet = decode(frame.body)
        except Malformed as error:
            if outbound:
                self.violations.append(Violation(number, "format", str(error)))
            return None
        if outbound:
            history = self._connections[packet.src_qp, packet.dst_qp]
            if isinstance(packet, Echo):
                # Its own connection id may depend on it.
                history.greetings.add(packet, outbound=True)
            self._judge(number, packet, Context(frame, history, self.facts))
            history.send(packet, frame)
        if frame.destination in self._addresses and frame.intact and packet.version == 0:
            self._connections[packet.dst_qp, packet.src_qp].receive(packet, frame)
        return packet if outbound else None

    def _judge(self, number: int, packet: Packet, context: Context) -> None:
        agreed = context.history.greetings.connection_ids
        if type(packet) is Packet or (packet.opcode == Op.FLUSH and not agreed):
            self.violations.append(Violation(number, "format", f"opcode {packet.opcode:#x}"))
        kind = (type(packet), packet.opcode)
        if kind not in self._rules:
            self._rules[kind] = [rule for rule in RULES if rule.covers(packet)]
        for rule in self._rules[kind]:
            verdict = rule.judge(packet, context)
            if verdict is not None:
                self.judged[rule.name] += 1
            if verdict is False:
                shown = replace(packet, payload=packet.payload[:8])
                self.violations.append(Violation(number, rule.name, f"{rule.text} {shown}"))

    def report(self) -> str:
        broken = Counter(violation.rule for violation in self.violations)
        lines = [f"{'rule':26} {'judged':>7} {'broken':>7}"]
        lines += [f"{r.name:26} {self.judged[r.name]:7} {broken[r.name]:7}" for r in RULES]
        return "\n".join([*lines, *map(str, self.violations)])


def _address(text: str) -> str:
    try:
        return str(ipaddress.ip_address(text))
    except ValueError:
        return text.lower()


def main() -> int:
    parser = argparse.ArgumentParser(prog="python3 -m wire.checker", description=__doc__)
    parser.add_argument("capture", type=Path, help="a pcap file")
    parser.add_argument("addresses", nargs="+", type=_address, help="the endpoint's IP or MAC")
    parser.add_argument("--mtu", type=int, required=True, help="the QPs' MTU in bytes")
    parser.add_argument("--udp-port", type=int, default=UDP_PORT)
    parser.add_argument("--link-gbps", type=int, help="the total rate of the endpoint's links")
    parser.add_argument("--tx-flows", type=int)
    parser.add_argument("--rx-flows", type=int)
    parser.add_argument("--ports", type=lambda text: int(text, 0), help="active ports, as bits")
    args = parser.parse_args()
    known = {name: getattr(args, name) for name in ("link_gbps", "tx_flows", "rx_flows", "ports")}
    checker = Checker(args.addresses, Facts(mtu=args.mtu, **known))
    try:
        for number, frame in read_pcap(args.capture, args.udp_port):
            checker.observe(number, frame)
    except (OSError, CaptureError) as error:
        parser.error(str(error))
    if not checker.judged and not checker.violations:
        parser.error(f"no MetaRoCE packet from {' or '.join(args.addresses)} in {args.capture}")
    print(checker.report())
    return 1 if checker.violations else 0


if __name__ == "__main__":
    sys.exit(main())
