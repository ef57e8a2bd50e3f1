# SPDX-License-Identifier: GPL-2.0
"""Two hosts joined by one or more planes, each a cable or a router with faults.

    direct    a ethP 10.P.0.1 ------------------------------------------- 10.P.0.2 ethP b
    routed    a ethP 10.P.1.1 --- to_a [ router P ] to_b --- 10.P.2.1 ethP b

P is the plane, from 0. IPv6 addresses follow suit: 10.P.S.H has fd00:P:S::H beside it.

A `driver` is one of those of `Host.add_device`, or a's and then b's: "rocev2+rxe". None leaves the
hosts without devices.
"""

import itertools
import json
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field

from .host import Host, Namespace, Port
from .process import TIMEOUT, Command, CommandError, Environment, Process, run, wait_for, words

MTU = 4200
ROUTER = 254

_serials = itertools.count()


@dataclass(frozen=True)
class Faults:
    """What a router does to each packet. Probabilities are in percent."""

    loss: float = 0
    duplicate: float = 0
    corrupt: float = 0
    # These packets skip the delay, which is 1 ms unless it is set.
    reorder: float = 0
    delay_ms: float = 0
    jitter_ms: float = 0
    rate_mbit: float = 0
    # Packets that the router holds, those being delayed included.
    limit: int = 10000

    def netem(self) -> str:
        """The qdisc, in tc's words."""
        delay_ms = self.delay_ms or (1 if self.reorder else 0)
        options = [f"netem limit {self.limit} delay {delay_ms}ms {self.jitter_ms}ms"]
        for name in ("loss", "duplicate", "corrupt", "reorder"):
            if percent := getattr(self, name):
                options.append(f"{name} {percent}%")
        return " ".join([*options, f"rate {self.rate_mbit}mbit"])


@dataclass
class Fabric:
    """Hosts `a` and `b`, and each plane's router if there are any."""

    a: Host
    b: Host
    routers: list[Namespace] = field(default_factory=list)
    # Makes `address`, and so the placeholders, IPv6.
    ipv6: bool = False

    @property
    def hosts(self) -> tuple[Host, Host]:
        """Both hosts."""
        return self.a, self.b

    def address(self, host: Host) -> str:
        """The address that the host's RDMA traffic uses."""
        return host.ipv6 if self.ipv6 else host.ipv4

    def _links(self, plane: int | None, toward: Host | None) -> list[tuple[Namespace, list[str]]]:
        if not self.routers:
            raise ValueError("a direct fabric has no router")
        sides = {"to_a": self.a, "to_b": self.b}
        netdevs = [name for name, host in sides.items() if toward in (None, host)]
        routers = self.routers if plane is None else [self.routers[plane]]
        return [(router, netdevs) for router in routers]

    def set_faults(
        self, faults: Faults, plane: int | None = None, toward: Host | None = None
    ) -> None:
        """Replace the faults, by default on every plane and in both directions.

        This drops the packets that the router holds, and restarts `drops`.
        """
        for router, netdevs in self._links(plane, toward):
            # netem keeps the options that a change leaves out, so start from a new one.
            qdiscs = ("pfifo", faults.netem())
            router.batch(
                "tc", *(f"qdisc replace dev {n} root {q}" for n in netdevs for q in qdiscs)
            )

    def drops(self, plane: int | None = None, toward: Host | None = None) -> int:
        """How many packets the routers have dropped since `set_faults`."""
        return sum(
            qdisc["drops"]
            for router, netdevs in self._links(plane, toward)
            for qdisc in json.loads(router.run("tc -j -s qdisc show"))
            if qdisc["dev"] in netdevs and qdisc.get("root")
        )

    def expand(self, command: Command, host: Host) -> list[str]:
        """Fill in {dev}, {gid} and {addr} for `host`, and {peer} for the other one."""
        peer = self.b if host is self.a else self.a
        values: dict[str, Callable[[], object]] = {
            "{dev}": lambda: host.device,
            "{gid}": lambda: host.gid_index(self.address(host)),
            "{addr}": lambda: self.address(host),
            "{peer}": lambda: self.address(peer),
        }
        argv = words(command)
        for key, value in values.items():
            argv = [word.replace(key, str(value())) if key in word else word for word in argv]
        return argv

    @contextmanager
    def pair(
        self,
        server: Command,
        client: Command | None = None,
        env: Environment = None,
        port: int | None = None,
    ) -> Iterator[tuple[Process, Process]]:
        """Start `server` on b, and `client` on a once the server listens, as in `Host.serve`.

        Both are expanded. The default client is the server's command with b's IPv4 address added.
        """
        client = client or [*words(server), self.b.ipv4]
        with (
            self.b.serve(self.expand(server, self.b), env, port) as serving,
            self.a.spawn(self.expand(client, self.a), env) as calling,
        ):
            yield serving, calling

    def run_pair(
        self,
        server: Command,
        client: Command | None = None,
        timeout: float = TIMEOUT,
        env: Environment = None,
    ) -> tuple[str, str]:
        """Run a `pair` to its end, which must be a success, and return both standard outputs."""
        with self.pair(server, client, env) as (serving, calling):
            try:
                called = calling.wait(timeout)
            except CommandError as error:
                error.add_note(f"The server's output:\n{serving.output[-4000:]}")
                raise
            return serving.wait(timeout), called


@dataclass(frozen=True)
class _End:
    """One end of a cable."""

    space: Namespace
    netdev: str
    plane: int
    subnet: int
    number: int

    @property
    def port(self) -> Port:
        return Port(
            self.netdev,
            f"10.{self.plane}.{self.subnet}.{self.number}",
            f"fd00:{self.plane}:{self.subnet}::{self.number}",
        )

    @property
    def mac(self) -> str:
        return f"02:00:00:{self.plane:02x}:{self.subnet:02x}:{self.number:02x}"

    def veth(self, mtu: int) -> str:
        return f"{self.netdev} netns {self.space.netns} address {self.mac} mtu {mtu}"

    def setup(self, far: "_End") -> list[str]:
        """Lines for `ip`. Neighbours are permanent, so that faults cannot hit their discovery."""
        dev = f"dev {self.netdev}"
        lines = [
            f"address add {self.port.ipv4}/24 {dev}",
            f"address add {self.port.ipv6}/64 {dev} nodad",
            f"link set {dev} up",
            f"neighbour add {far.port.ipv4} lladdr {far.mac} {dev}",
            f"neighbour add {far.port.ipv6} lladdr {far.mac} {dev}",
        ]
        if far.number == ROUTER:
            lines.append(f"route add 10.{self.plane}.0.0/16 via {far.port.ipv4}")
            lines.append(f"route add fd00:{self.plane}::/32 via {far.port.ipv6}")
        return lines


@contextmanager
def namespaces(*roles: str) -> Iterator[list[Namespace]]:
    """Fresh namespaces with unique names, for building other topologies."""
    suffix = f"{os.getpid()}_{next(_serials)}"
    spaces = [Namespace(f"{role}{suffix}") for role in roles]
    here = Namespace(None)
    try:
        here.batch("ip", *(f"netns add {space.netns}" for space in spaces))
        for space in spaces:
            space.sysctl("net.ipv6.conf.default.accept_dad", 0)
        yield spaces
    finally:
        left = [space for space in spaces if os.path.exists(f"/run/netns/{space.netns}")]
        here.batch("ip", *(f"netns delete {space.netns}" for space in left))


def _connect(spaces: list[Namespace], cables: list[tuple[_End, _End]], mtu: int) -> None:
    links = (f"link add {x.veth(mtu)} type veth peer {y.veth(mtu)}" for x, y in cables)
    Namespace(None).batch("ip", *links)
    ends = cables + [(far, near) for near, far in cables]
    for space in spaces:
        own = [(near, far) for near, far in ends if near.space is space]
        space.batch(
            "ip", "link set lo up", *(line for near, far in own for line in near.setup(far))
        )
        if isinstance(space, Host):
            space.ports = [near.port for near, _ in own]
    # The kernel may take a second to act on a carrier, and IPv6 takes no multicast until it has.
    # Asking about a link makes it act now.
    for host in (space for space in spaces if isinstance(space, Host)):
        host.batch("ip", *(f"link show dev {port.netdev}" for port in host.ports))


def each_end(driver: str) -> tuple[str, str]:
    """The drivers of hosts a and b."""
    a, _, b = driver.partition("+")
    return a, b or a


def _free_names(driver: str) -> Iterator[str]:
    taken: set[str] = set()
    for end in each_end(driver):
        names = (f"{'rxe' if end == 'rxe' else 'mr'}{number}" for number in itertools.count())
        name = next(
            n for n in names if n not in taken and not os.path.exists(f"/sys/class/infiniband/{n}")
        )
        taken.add(name)
        yield name


@contextmanager
def _hosts(driver: str | None, routers: int) -> Iterator[Fabric]:
    roles = ["a", "b", *(f"router{plane}_" for plane in range(routers))]
    free = _free_names(driver or "metaroce")
    with namespaces(*roles) as (a, b, *between), ExitStack() as devices:
        fabric = Fabric(Host(a.netns, next(free)), Host(b.netns, next(free)), between)
        for host in fabric.hosts:
            devices.callback(host.delete_device)
        yield fabric


def _add_devices(fabric: Fabric, driver: str | None) -> None:
    if not driver:
        return
    for host, end in zip(fabric.hosts, each_end(driver), strict=True):
        host.add_device(end)
        state = host.sysfs / "ports/1/state"
        wait_for(lambda: "ACTIVE" in state.read_text(), f"{host.device} to come up")  # noqa: B023


@contextmanager
def direct(driver: str | None = "metaroce", planes: int = 1, mtu: int = MTU) -> Iterator[Fabric]:
    """Hosts joined by a veth pair per plane."""
    with _hosts(driver, routers=0) as fabric:
        cables = [
            (_End(fabric.a, f"eth{plane}", plane, 0, 1), _End(fabric.b, f"eth{plane}", plane, 0, 2))
            for plane in range(planes)
        ]
        _connect([*fabric.hosts], cables, mtu)
        _add_devices(fabric, driver)
        yield fabric


@contextmanager
def routed(
    faults: Faults | None = None,
    driver: str | None = "metaroce",
    planes: int = 1,
    mtu: int = MTU,
) -> Iterator[Fabric]:
    """Hosts joined by a router per plane, which applies `faults` in both directions."""
    with _hosts(driver, routers=planes) as fabric:
        cables = [
            (_End(host, f"eth{plane}", plane, subnet, 1), _End(router, side, plane, subnet, ROUTER))
            for plane, router in enumerate(fabric.routers)
            for host, side, subnet in ((fabric.a, "to_a", 1), (fabric.b, "to_b", 2))
        ]
        _connect([*fabric.hosts, *fabric.routers], cables, mtu)
        for router in fabric.routers:
            router.sysctl("net.ipv4.ip_forward", 1)
            router.sysctl("net.ipv6.conf.all.forwarding", 1)
        # netem would treat a whole batch as one packet.
        for end, _ in cables:
            with end.space.entered():
                run(f"ethtool -K {end.netdev} tso off gso off tx-udp-segmentation off")
        if faults:
            fabric.set_faults(faults)
        _add_devices(fabric, driver)
        yield fabric
