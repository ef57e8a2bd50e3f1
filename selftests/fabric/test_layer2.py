#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Unmodified programs over the two layer-2 encapsulations."""

from collections.abc import Iterator
from contextlib import contextmanager

from fabric.stream import transfer
from fabric.topology import Tally
from lib import fabric, ktap
from lib.fabric import Fabric, Faults
from lib.host import configure
from lib.traffic import counting

ETHER_TYPES = {"ethernet": 0x88B6, "esun": 0xFC0E}
# Datagrams, whose opcode is df, take UDP whatever the encapsulation.
CONNECTED_UDP = "udp dport 2766 @th,64,8 != 0xdf"


@contextmanager
def cable(encapsulation: str) -> Iterator[Fabric]:
    """A cable on which connections must use this encapsulation, and no other."""
    with fabric.direct() as net:
        configure(*net.hosts, encapsulation=encapsulation)
        matches = {name: f"ether type {number}" for name, number in ETHER_TYPES.items()}
        tallies = [Tally(host, udp=CONNECTED_UDP, **matches) for host in net.hosts]
        yield net
        for tally in tallies:
            frames = tally.read()
            assert [name for name, count in frames.items() if count] == [encapsulation], frames


@ktap.mark("quick", "ethernet", encapsulation="ethernet")
@ktap.mark("quick", "esun", encapsulation="esun")
def test_pingpong(encapsulation: str) -> None:
    with cable(encapsulation) as net:
        # The shortest frames are padded, and the others fill several packets.
        for size in (1, 5000):
            net.run_pair(f"ibv_rc_pingpong -d {{dev}} -g {{gid}} -c -e -n 50 -s {size}")


@ktap.mark("long", "ethernet", encapsulation="ethernet")
@ktap.mark("long", "esun", encapsulation="esun")
def test_programs(encapsulation: str) -> None:
    with cable(encapsulation) as net:
        for verb in ("write", "read", "send", "atomic"):
            net.run_pair(f"ib_{verb}_bw -d {{dev}} -x {{gid}} -F -n 50")
        net.run_pair("ibv_ud_pingpong -d {dev} -g {gid} -c -e -n 50 -s 1000")
        net.run_pair("rping -s -a {addr} -C 10 -V", "rping -c -a {peer} -C 10 -V")


@ktap.mark("long", "ethernet", encapsulation="ethernet")
@ktap.mark("long", "esun", encapsulation="esun")
def test_faults(encapsulation: str) -> None:
    # Bare Ethernet trusts the frame check sequence, which a veth does not have.
    corrupt = 3 if encapsulation == "esun" else 0
    netem = Faults(loss=3, duplicate=3, reorder=25, corrupt=corrupt).netem()
    with cable(encapsulation) as net, counting(*net.hosts) as moved:
        for host in net.hosts:
            host.batch("tc", f"qdisc add dev {host.netdev} root {netem}")
        transfer(net, 48)
    assert moved[0]["retransmits"] and moved[1]["duplicates"]
    assert bool(moved[1]["drop_crc"]) == bool(corrupt)


ktap.main()
