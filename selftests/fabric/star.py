# SPDX-License-Identifier: GPL-2.0
"""More than two hosts around one router.

a eth0 10.0.1.1 --- to_a [ router ] to_b --- 10.0.2.1 eth0 b
                                    to_S --- 10.0.S.1 eth0, for S from 3
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from lib import fabric
from lib.fabric import MTU, ROUTER, Fabric
from lib.host import Host, Namespace, Port

FIRST_SUBNET = 3


def _attach(host: Host, router: Namespace, subnet: int) -> None:
    v4, netdev = f"10.0.{subnet}.", f"to_{subnet}"
    host.ports = [Port("eth0", f"{v4}1", "")]
    router.batch(
        "ip",
        f"link add {netdev} mtu {MTU} type veth peer eth0 mtu {MTU} netns {host.netns}",
        f"address add {v4}{ROUTER}/24 dev {netdev}",
        f"link set {netdev} up",
    )
    host.batch(
        "ip",
        "link set lo up",
        f"address add {v4}1/24 dev eth0",
        "link set eth0 up",
        f"route add default via {v4}{ROUTER}",
    )
    # A queue would treat a whole batch as one packet.
    host.run("ethtool -K eth0 tso off gso off tx-udp-segmentation off")
    # This finds the neighbours before any fault can hinder it.
    host.run(f"ping -n -c 1 {v4}{ROUTER}")


@contextmanager
def star(more: int, driver: str | None = "metaroce") -> Iterator[tuple[Fabric, list[Host]]]:
    """A routed fabric without faults, and `more` hosts on its router, with IPv4 only."""
    subnets = range(FIRST_SUBNET, FIRST_SUBNET + more)
    with (
        fabric.routed(driver=driver) as net,
        fabric.namespaces(*(f"host{subnet}_" for subnet in subnets)) as spaces,
        ExitStack() as devices,
    ):
        hosts = []
        for subnet, space in zip(subnets, spaces, strict=True):
            host = Host(space.netns, f"{net.a.device}_{subnet}")
            _attach(host, net.routers[0], subnet)
            if driver:
                devices.callback(host.delete_device)
                host.add_device(driver)
            hosts.append(host)
        yield net, hosts
