# SPDX-License-Identifier: GPL-2.0
"""A variant's hosts and switches: a namespace for each, and a veth pair for each cable.

Host N has the address 10.0.0.N+1 on ethP for each plane P, and all hosts are neighbours there. A
switch calls its ports portL, after the links that leave by them.
"""

import fcntl
import socket
import struct
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from lib import fabric
from lib.host import Host, Namespace, Port, configure
from lib.process import wait_for

from . import netlink
from .plan import TCP, Properties, Settings, Variant
from .switches import ETF_DELTA_NS, FIRST_IFINDEX, PROGRAM, Switches

# The least that a netdev needs beside the path MTU, for the device to offer that.
HEADER_ROOM = 104
ETHERNET_HEADER = 14
TRIM_DSCP = 9
TBF_UNLIMITED = (1 << 31) - 1
# A host's token bucket holds two frames and this much more, so that a late timer costs no capacity.
TBF_SLACK_US = 20
TIME_ORDERED = f"etf clockid CLOCK_TAI delta {ETF_DELTA_NS} skip_sock_check"
SIOCSIFFLAGS = 0x8914
IFF_UP = 1


def address(host: int) -> str:
    """A host's address."""
    return f"10.0.0.{host + 1}"


def _mac(host: int, plane: int) -> str:
    """The switches forward by its last byte."""
    return f"02:00:00:00:{plane:02x}:{host:02x}"


def driver(variant: Variant) -> str | None:
    """The driver of the variant's devices, if it needs any."""
    transports = {workload.transport for workload in variant.workloads}.difference(TCP)
    return "rxe" if "rxe" in transports else "metaroce" if transports else None


def _shared_settings(variant: Variant) -> Settings:
    first, *others = (w.settings for w in variant.workloads if w.transport not in TCP)
    return {name: text for name, text in first.items() if all(o.get(name) == text for o in others)}


def profiles(variant: Variant) -> dict[int, str]:
    """The profile of each workload that has settings which the device does not."""
    if driver(variant) != "metaroce":
        return {}
    shared = _shared_settings(variant)
    return {
        number: f"workload{number}"
        for number, workload in enumerate(variant.workloads)
        if workload.transport not in TCP and workload.settings != shared
    }


def has_qdisc(variant: Variant, link: int) -> bool:
    """Whether a link's queue is its host's qdisc, which holds a sender back but can only drop."""
    return variant.links[link].source < variant.hosts and not any(
        properties.ecn_bytes or properties.trim for properties in variant.history(link)
    )


class Network:
    """The namespaces of a variant's nodes, and the means to change its links."""

    def __init__(self, variant: Variant, switches: Switches, spaces: list[Namespace]) -> None:
        self.variant = variant
        self.switches = switches
        self.spaces = spaces
        prefix = "rxe" if driver(variant) == "rxe" else "mr"
        self.hosts = [Host(spaces[n].netns, f"{prefix}{n}") for n in range(variant.hosts)]
        self._mtu = variant.mtu + HEADER_ROOM
        self._trim_dscp = int(variant.settings.get("trim_dscp", 0)) or TRIM_DSCP
        self._with_qdisc = {link for link in variant.uplinks() if has_qdisc(variant, link)}
        self._present: dict[int, Properties] = {}

    def build(self) -> None:
        """Make the cables and the routes. No link loses anything until `set_link` says so."""
        variant = self.variant
        for space in self.spaces:
            space.sysctl("net.ipv6.conf.default.disable_ipv6", 1)
            space.sysctl("net.ipv4.conf.all.rp_filter", 0)
            space.sysctl("net.ipv4.conf.default.rp_filter", 0)
        cables = (
            f"link add {self._veth(link)} type veth peer {self._veth(link + 1)}"
            for link in range(0, len(variant.links), 2)
        )
        Namespace(None).batch("ip", *cables)

        self.switches.reset(variant)
        self.switches.set_routes(self.switches.prepare(variant.routes))
        leaving: list[list[int]] = [[] for _ in self.spaces]
        for number, link in enumerate(variant.links):
            self._program(number, replace(link.properties, state="up", loss=0))
            leaving[link.source].append(number)
        for node in range(variant.hosts, len(self.spaces)):
            self._build_switch(self.spaces[node], leaving[node])
        for node in range(variant.hosts):
            self._build_host(node, sorted(leaving[node], key=lambda n: variant.links[n].plane))

    def add_devices(self) -> None:
        """Give each host its device, with the variant's settings."""
        if not (kind := driver(self.variant)):
            return
        for host in self.hosts:
            host.add_device(kind)
        for number, host in enumerate(self.hosts):
            state = host.sysfs / "ports/1/state"
            wait_for(lambda: "ACTIVE" in state.read_text(), f"{host.device} to come up")  # noqa: B023
            if kind == "metaroce":
                self._configure(number)

    def delete_devices(self) -> None:
        """Delete those that exist."""
        lines = (f"link delete {host.device}" for host in self.hosts if host.sysfs.exists())
        Namespace(None).batch("rdma", *lines)

    def set_link(self, number: int, properties: Properties) -> None:
        """Change a link."""
        link, old = self.variant.links[number], self._present[number]
        if properties == old:
            return
        self._program(number, properties)
        if (properties.mbps, properties.queue_bytes) != (old.mbps, old.queue_bytes):
            self._set_qdisc(number)
        # Only a host cares for a carrier, and loses it when the switch's port goes down.
        is_up = properties.state != "down"
        if link.target < self.variant.hosts and is_up != (old.state != "down"):
            request = struct.pack("16sH22x", self._netdev(number).encode(), IFF_UP * is_up)
            with self.spaces[link.source].entered(), socket.socket() as handle:
                fcntl.ioctl(handle, SIOCSIFFLAGS, request)

    def _program(self, number: int, properties: Properties) -> None:
        self._present[number] = properties
        if number in self._with_qdisc:
            properties = replace(properties, queue_bytes=None)
        self.switches.set_link(number, properties, self._trim_dscp)

    def _netdev(self, number: int) -> str:
        link = self.variant.links[number]
        return f"eth{link.plane}" if link.source < self.variant.hosts else f"port{number}"

    def _veth(self, number: int) -> str:
        link = self.variant.links[number]
        words = f"name {self._netdev(number)} index {FIRST_IFINDEX + number} mtu {self._mtu}"
        if link.source < self.variant.hosts:
            # A link would take a whole batch for one frame.
            words += f" address {_mac(link.source, link.plane)} gso_max_segs 1"
        return f"{words} netns {self.spaces[link.source].netns}"

    def _set_qdisc(self, number: int) -> None:
        if number not in self._with_qdisc:
            return
        properties = self._present[number]
        burst = 2 * (self._mtu + ETHERNET_HEADER) + properties.mbps * TBF_SLACK_US // 8
        limit = min(properties.queue_bytes or TBF_UNLIMITED, TBF_UNLIMITED)
        with self.spaces[self.variant.links[number].source].entered():
            netlink.set_tbf(FIRST_IFINDEX + number, properties.mbps * 125_000, burst, limit)

    def _build_switch(self, space: Namespace, links: list[int]) -> None:
        netdevs = ["lo", *map(self._netdev, links)]
        space.batch(
            "tc",
            *(f"qdisc add dev {netdev} root {TIME_ORDERED}" for netdev in netdevs),
            *(f"qdisc add dev {netdev} ingress_block 1 ingress" for netdev in netdevs),
            f"filter add block 1 bpf direct-action object-pinned {PROGRAM}",
        )
        space.batch("ip", *(f"link set {netdev} up" for netdev in netdevs))

    def _build_host(self, node: int, links: list[int]) -> None:
        host, lines = self.hosts[node], ["link set lo up"]
        for plane, netdev in enumerate(map(self._netdev, links)):
            host.ports.append(Port(netdev, address(node), ""))
            lines.append(f"address add {address(node)}/24 dev {netdev} metric {plane + 1}")
            lines.append(f"link set {netdev} up")
            lines += (
                f"neighbour add {address(other)} lladdr {_mac(other, plane)} dev {netdev}"
                for other in range(self.variant.hosts)
                if other != node
            )
        for link in links:
            self._set_qdisc(link)
        host.batch("ip", *lines)

    def _configure(self, node: int) -> None:
        variant, host = self.variant, self.hosts[node]
        mbps = sum(link.properties.mbps for link in variant.links if link.source == node)
        # A veth claims 10 Gb/s, which the rate hints would pass on.
        configure(host, rate_cap_gbps=-(-mbps // 1000))
        configure(host, **variant.settings)
        configure(host, **_shared_settings(variant))
        if any(p.trim for link in range(len(variant.links)) for p in variant.history(link)):
            configure(host, trim_dscp=self._trim_dscp)
        for workload, name in profiles(variant).items():
            (host.configfs / "profiles" / name).mkdir()
            settings = variant.workloads[workload].settings
            configure(host, **{f"profiles/{name}/{key}": text for key, text in settings.items()})


@contextmanager
def network(variant: Variant, switches: Switches) -> Iterator[Network]:
    """A variant's fabric, with its devices."""
    roles = [
        f"{'host' if node < variant.hosts else 'switch'}{node}_"
        for node in range(len(variant.names))
    ]
    with fabric.namespaces(*roles) as spaces, ExitStack() as stack:
        net = Network(variant, switches, spaces)
        net.build()
        stack.callback(net.delete_devices)
        net.add_devices()
        yield net
