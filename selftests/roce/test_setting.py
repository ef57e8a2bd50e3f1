#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The setting `protocol`: RoCEv2's port, profiles, what it refuses, and what `rdma res` shows."""

import re
import socket

from cli.command import text
from lib import fabric, harness, ktap
from lib.host import Host, configure
from lib.process import run, wait_for

WRITES = "ib_write_bw -d {dev} -x {gid} -s 65536 --run_infinitely"


def is_bound(host: Host) -> bool:
    return ":4791 " in host.run("ss -Hlun")


def protocol(host: Host) -> str:
    return (host.configfs / "protocol").read_text().strip()


def shown(host: Host) -> list[str]:
    text = run(f"rdma -dd resource show qp link {host.device} type RC")
    return re.findall(r"drv_protocol (\w+)", text)


def test_port_is_bound_only_while_it_is_needed() -> None:
    with fabric.direct() as net:
        assert protocol(net.a) == "metaroce" and not is_bound(net.a)
        for value in ("rocev2", "metaroce", "auto", "metaroce"):
            configure(net.a, protocol=value)
            assert is_bound(net.a) == (value != "metaroce"), value
        profile = net.a.configfs / "profiles/old"
        profile.mkdir()
        for value in ("rocev2", "inherit", "auto"):
            (profile / "protocol").write_text(value)
            assert is_bound(net.a) == (value != "inherit"), value
        configure(net.a, data_dscp=26)
        assert is_bound(net.a)
        profile.rmdir()
        assert not is_bound(net.a)


def test_taken_port_is_named() -> None:
    with fabric.direct() as net:
        profile = net.a.configfs / "profiles/old"
        profile.mkdir()
        with net.a.entered(), socket.socket(type=socket.SOCK_DGRAM) as taken:
            taken.bind(("", 4791))
            for directory, value in ((net.a.configfs, "auto"), (profile, "rocev2")):
                with ktap.raises(OSError, "Address already in use"):
                    (directory / "protocol").write_text(value)
            refusal = text(net.a, f"set {net.a.device} protocol=auto", 1)
            ktap.expect(refusal, "rxe or another program", "4791")
        assert protocol(net.a) == "metaroce"
        assert (profile / "protocol").read_text() == "inherit\n"
        ktap.expect(run("dmesg"), "UDP port 4791 is in use")
        configure(net.a, protocol="auto")


@ktap.mark("long")
def test_rxe_keeps_its_port() -> None:
    with fabric.direct("rxe") as net:
        beside = Host(net.a.netns, "beside", net.a.ports)
        try:
            beside.add_device()
            with ktap.raises(OSError, "Address already in use"):
                configure(beside, protocol="rocev2")
            net.run_pair("ibv_rc_pingpong -d {dev} -g {gid} -n 10")
        finally:
            beside.delete_device()


def test_layer_2_is_refused() -> None:
    with fabric.direct() as net:
        configure(net.a, protocol="auto")
        configure(net.b, encapsulation="ethernet")
        with ktap.raises(OSError, "Invalid argument"):
            configure(net.a, encapsulation="esun")
        with ktap.raises(OSError, "Invalid argument"):
            configure(net.b, protocol="rocev2")


@ktap.mark("long", "rocev2", driver="rocev2", case="driver_qp_is_refused")
@ktap.mark("long", "auto", driver="auto", case="driver_qp_works")
def test_driver_queue_pairs(driver: str, case: str) -> None:
    with fabric.direct(driver) as net:
        harness.run("roce_auto", net, case)


@ktap.mark("long")
def test_rocev2_does_not_answer_metaroce() -> None:
    with fabric.direct("metaroce+rocev2") as net:
        harness.run("roce_auto", net, "silent_peer_exceeds_the_retries")
        counters = net.b.counters()
        assert counters["drop_protocol"] and not counters["tx_packets"], counters


@ktap.mark("long")
def test_profile_chooses_by_peer() -> None:
    with fabric.direct("metaroce+rxe") as net:
        profile = net.a.configfs / "profiles/old"
        profile.mkdir()
        (profile / "protocol").write_text("rocev2")
        (profile / "prefixes").write_text(f"{net.b.ipv4}/32")
        harness.run("roce_auto", net, "datagrams_arrive_once rc_first_end_sends")


@ktap.mark("long", "metaroce", driver="metaroce", wanted="metaroce")
@ktap.mark("long", "rocev2", driver="rocev2", wanted="rocev2")
@ktap.mark("long", "auto_with_auto", driver="auto", wanted="metaroce")
@ktap.mark("long", "auto_with_rocev2", driver="auto+rocev2", wanted="rocev2")
def test_queue_pair_shows_its_protocol(driver: str, wanted: str) -> None:
    with fabric.direct(driver) as net, net.pair(WRITES):
        wait_for(lambda: shown(net.a) == shown(net.b) == [wanted], f"both ends to show {wanted}")
        ktap.expect(text(net.a, "status"), f" over {wanted}")


ktap.main()
