#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What the device shows in sysfs as a hardware adapter does."""

import re
import socket
import struct
import zlib
from collections.abc import Iterable

from lib import fabric, harness, ktap
from lib.fabric import Fabric
from lib.host import Host
from lib.ktap import expect
from lib.process import run, wait_for


def port_counters(host: Host) -> dict[str, int]:
    files = (host.sysfs / "ports/1/counters").iterdir()
    return {file.name: int(file.read_text()) for file in files}


def agree(host: Host) -> bool:
    """Whether the port's counters are the device's, which they are once the last ack is in."""
    port, own = port_counters(host), host.counters()
    return all(
        port[f"port_{way}_data"] == own[f"{short}_bytes"] // 4
        and port[f"port_{way}_packets"] == own[f"{short}_packets"]
        and port[f"port_{way}_packets"]
        == port[f"unicast_{way}_packets"] + port[f"multicast_{way}_packets"]
        for way, short in (("xmit", "tx"), ("rcv", "rx"))
    )


def send_to_b(net: Fabric, packets: Iterable[bytes]) -> None:
    with net.a.entered(), socket.socket(type=socket.SOCK_DGRAM) as sender:
        for packet in packets:
            sender.sendto(packet, (net.b.ipv4, 2766))


def test_counters_follow_the_traffic() -> None:
    with fabric.direct() as net:
        assert not any(port_counters(net.a).values())
        net.run_pair("ibv_rc_pingpong -d {dev} -g {gid} -s 8192 -n 20 -e")
        harness.run("verbs_datagram", net, "multicast_reaches_each_member wrong_qkey_is_dropped")
        wait_for(lambda: all(map(agree, net.hosts)), "the two sets of counters to agree")
        a, b = map(port_counters, net.hosts)
        assert a["port_xmit_data"] * 4 > 20 * 8192 and a["unicast_xmit_packets"] > 40, a
        assert (a["multicast_xmit_packets"], b["multicast_rcv_packets"]) == (2, 2), (a, b)
        assert b["multicast_xmit_packets"] == b["port_rcv_errors"] == 0, b
        assert re.search(r"qkey_viol_cntr:\s+0x1\n", run(f"ibv_devinfo -v -d {net.b.device}"))


def test_counters_follow_faults() -> None:
    with fabric.direct() as net:
        send_to_b(net, [b"\xdf" + bytes(39), b"\xdf"])
        wait_for(lambda: port_counters(net.b)["port_rcv_errors"] == 2, "two damaged packets")

        net.b.run(
            "nft add table ip t; add chain ip t c { type filter hook output priority 0; };"
            "add rule ip t c udp dport 2766 drop"
        )
        net.a.run(
            f"metaroce ping -c 3 -p 1 -i 0.01 -W 0.01 -S {net.a.ipv4} {net.b.ipv4}", check=False
        )
        wait_for(lambda: port_counters(net.b)["port_xmit_discards"] == 3, "three lost replies")

        net.a.batch("ip", "link set eth0 down")
        wait_for(lambda: port_counters(net.a)["link_downed"] == 1, "the port to go down")


def test_counters_are_not_served_to_the_network() -> None:
    """The core answers that the attribute is unsupported, with the request's own data."""
    mad = struct.pack("!BBBBHHQHHI", 1, 4, 1, 1, 0, 0, 7, 0x1D, 0, 0).ljust(256, b"\0")
    headers = struct.pack("!BxHIIHHIIBxHI", 0xDF, 0, 1, 1, 0x8000, 0, 0, 0x80010000, 0, 256, 0)
    with fabric.direct() as net:
        with net.a.entered():
            listener = socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_UDP)
        with listener:
            listener.settimeout(30)
            send_to_b(net, [headers + mad + struct.pack("<I", zlib.crc32(headers + mad))])
            reply = listener.recv(1000)[-260:-4]
        assert reply[3:6] == b"\x81\x00\x0c" and reply[6:] == mad[6:], reply.hex()


def test_identity() -> None:
    with fabric.direct() as net:

        def shown(name: str) -> str:
            return (net.a.sysfs / name).read_text().strip()

        names = ("hca_type", "board_id", "hw_rev", "node_desc")
        assert [*map(shown, names)] == ["metaroce", "software", "0", "metaroce"]
        assert re.fullmatch(r"1\.0\.\d+", shown("fw_ver"))
        expect(run(f"ibv_devinfo -d {net.a.device}"), shown("fw_ver"), "software")
        expect(net.a.run(f"cat {net.a.sysfs}/hca_type"), "metaroce")
        for text in ("x" * 70, "host7 mr0"):
            (net.a.sysfs / "node_desc").write_text(text)
            assert shown("node_desc") == text[:64]


ktap.main()
