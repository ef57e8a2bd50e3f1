# SPDX-License-Identifier: GPL-2.0
"""A metaroce device in the lab, cabled to a namespace that holds the scripted peer."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from lib import fabric, ktap
from lib.host import Host
from wire.controls import Controls, Value
from wire.link import Link
from wire.packet import UDP_PORT
from wire.session import Bench
from wire.verbs import Agent, QpType

VETH_GBPS = 10


def counters(host: Host) -> Path:
    """The directory of the device's counters, which from now on are never stale."""
    directory = host.sysfs / "ports/1/hw_counters"
    (directory / "lifespan").write_text("0")
    return directory


def _controls(directory: Path, counted: Path) -> Controls:
    def setter(name: str, value: Value) -> None:
        if not (directory / name).exists():
            raise ktap.Skip(f"{directory} has no {name}")
        (directory / name).write_text(str(value))

    return Controls(setter, lambda name: int((counted / name).read_text()))


@contextmanager
def cabled(planes: int = 1) -> Iterator[fabric.Fabric]:
    """Host a has the device. Host b has none."""
    with fabric.direct(driver=None, planes=planes, mtu=9000) as net:
        net.a.add_device()
        yield net


@contextmanager
def bench(
    net: fabric.Fabric,
    qp_type: QpType,
    ipv6: bool,
    profile: bool,
    port: int = UDP_PORT,
    defaults: bool = False,
) -> Iterator[Bench]:
    """With `profile`, settings are made in a profile that the peer's address selects."""
    local, remote = (host.ipv6 if ipv6 else host.ipv4 for host in (net.b, net.a))
    net.a.gid_index(remote)
    with ExitStack() as stack:
        directory = net.a.configfs
        if profile:
            directory /= "profiles/peer"
            directory.mkdir()
            stack.callback(directory.rmdir)
            (directory / "prefixes").write_text(f"{local}/{128 if ipv6 else 32}")
        with net.b.entered():
            link = stack.enter_context(Link(local, remote, port))
        with net.a.entered():
            agent = stack.enter_context(Agent(["wire_agent", net.a.device]))
        controls = _controls(directory, counters(net.a))
        if defaults:
            controls = Controls(counter=controls.counter)
        controls.prepare()
        with net.b.entered():
            yield Bench(agent, link, controls, qp_type, VETH_GBPS * len(net.a.ports), defaults)


@contextmanager
def cabled_bench(qp_type: QpType, ipv6: bool, profile: bool) -> Iterator[Bench]:
    """A `bench` on a cable of its own."""
    with cabled() as net, bench(net, qp_type, ipv6, profile) as made:
        yield made


@contextmanager
def default_bench(qp_type: QpType) -> Iterator[Bench]:
    """A device with the settings that it ships with, which no case can change."""
    with cabled() as net, bench(net, qp_type, ipv6=False, profile=False, defaults=True) as made:
        yield made
