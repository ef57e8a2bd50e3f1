#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""ping, status, top and drain, on two planes of which one may be sick."""

import os
import pty
import re
import select
import subprocess
import termios
from contextlib import contextmanager

from cli.command import data, text
from fabric import topology
from lib import fabric, ktap
from lib.fabric import Faults
from lib.ktap import expect
from lib.process import wait_for

SAMPLE = re.compile(r'(metaroce_\w+)\{(\w+="[^"]*",?)+\} [\d.]+')


def verdicts(report):
    return [(path["netdev"], path["verdict"]) for path in report["paths"]]


def test_ping_shows_which_paths_are_dead():
    with fabric.routed(planes=2) as net:
        a = net.a
        ipv4, ipv6 = (" ".join(getattr(p, kind) for p in net.b.ports) for kind in ("ipv4", "ipv6"))
        # The wait ends with the last reply, so a long one costs nothing.
        for addresses in (ipv4, ipv6):
            report = data(a, f"ping -c 2 -i 0.01 -W 30 -s 1001 {addresses}")
            assert verdicts(report) == [("eth0", "ok")] * 4 + [("eth1", "ok")] * 4, report
            assert all(path["received"] == 2 and path["rtt_min_us"] for path in report["paths"])

        net.routers[1].run(
            "nft add table ip t; add chain ip t c { type filter hook forward priority 0; };"
            "add rule ip t c udp sport 50001 drop"
        )
        report = data(a, f"ping -c 2 -i 0.01 -W 3 --source-port 50000 {ipv4}", 1)
        dead = [(p["netdev"], p["source_port"]) for p in report["paths"] if p["verdict"] != "ok"]
        assert dead == [("eth1", 50001)], report

        expect(text(a, f"ping -c 1 -s 8000 {ipv4}", 1), "DEAD: Message too long")
        expect(text(a, "ping 203.0.113.1", 1), "no plane has a route to 203.0.113.1")
        net.b.delete_device()
        expect(text(a, f"ping -c 1 -W 0.1 {net.b.ipv4}", 1), "DEAD", "NO ROUTE", "0 of 5")


def test_ping_finds_a_source_that_the_peer_can_answer():
    with topology.planes(2) as net:
        a, b = net.hosts

        def found(arguments, status=0):
            paths = data(a, f"ping -c 2 -p 1 -i 0.01 {arguments}", status)["paths"]
            return [(path["source"], path["verdict"]) for path in paths]

        # Each host keeps one address: the peer has no route to that of the second link.
        b.batch("ip", "route delete 10.1.0.0/16", "route delete fd00:1::/32")
        assert found(b.ipv4) == [(a.ipv4, "ok")] * 2
        assert found(b.ipv6) == [(a.ipv6, "ok")] * 2
        assert found(f"--source {a.ports[1].ipv4} {b.ipv4}", 1) == [(a.ports[1].ipv4, "dead")] * 2

        # Nor to the one that the kernel now prefers.
        a.batch(
            "ip",
            "address add 192.0.2.1/32 dev eth0",
            f"route replace {b.ipv4} via 10.0.1.254 metric 1 src 192.0.2.1",
        )
        a.gid_index("192.0.2.1")
        assert found(b.ipv4) == [(a.ipv4, "ok")] * 2
        net.set_faults(topology.DEAD, plane=1)
        assert [verdict for _, verdict in found(b.ipv4, 1)] == ["ok", "dead"]


@contextmanager
def busy_planes():
    with (
        topology.planes(2, Faults(rate_mbit=10)) as net,
        net.pair("ib_write_bw -d {dev} -x {gid} -t 16 -n 1000000"),
    ):
        wait_for(lambda: all(p["bits_per_second"] for p in planes(net.a)), "traffic", 60)
        yield net


def device(host):
    return data(host, f"status {host.device}")["devices"][0]


def planes(host):
    return device(host)["planes"]


def watch_on_a_terminal(host, wanted):
    """Run top until it has drawn `wanted`, then press q."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (30, 80))
    before = termios.tcgetattr(theirs)
    screen = bytearray()

    def drawn():
        while select.select([ours], [], [], 0)[0]:
            screen.extend(os.read(ours, 65536))
        return re.search(wanted, screen)

    top = subprocess.Popen(["metaroce", "top", host.device], stdin=theirs, stdout=theirs)
    try:
        wait_for(drawn, f"top to draw {wanted}")
        os.write(ours, b"q")
        wait_for(lambda: drawn() and top.poll() is not None, "top to quit")
        assert top.returncode == 0 and termios.tcgetattr(theirs) == before
    finally:
        top.kill()
        os.close(ours)
        os.close(theirs)


def test_status_top_and_drain_follow_the_traffic():
    with busy_planes() as net:
        a = net.a
        (qp,) = (qp for qp in device(a)["qps"] if qp["type"] == "RC")
        assert (qp["owner"], qp["state"], qp["peer"]) == ("ib_write_bw", "RTS", net.b.ipv4), qp
        assert {flow["plane"] for flow in qp["flows"]} == {0, 1}, qp
        assert any(flow["srtt_us"] and flow["window"] for flow in qp["flows"]), qp
        expect(text(a, f"status {a.device}"), f"QP {qp['number']} RC RTS ib_write_bw", "eth1")

        metrics = text(a, "status --prometheus")
        for line in metrics.splitlines():
            if not line.startswith("# "):
                sample = SAMPLE.fullmatch(line)
                assert sample and f"# TYPE {sample[1]} " in metrics, line
        assert qp["random_loss_permille"] is not None and "aggregate_window" in qp, qp
        expect(metrics, "metaroce_qp_random_loss_ratio{")
        sent = re.search(rf'data_sent_total{{device="{a.device}"}} (\d+)', metrics)
        assert 0 < int(sent[1]) <= a.counters()["data_sent"]

        assert data(a, f"drain {a.device} eth1")["drained"]
        wait_for(lambda: [bool(p["bits_per_second"]) for p in planes(a)] == [1, 0], "the drain")
        expect(text(a, f"drain {a.device} eth0", 1), "last working plane")
        expect(text(a, f"drain {a.device} eth7", 1), "only on eth0, eth1")
        topology.set_carrier(net, 1, a, up=False)
        wait_for(lambda: [(p["up"], p["drained"]) for p in planes(a)][1] == (0, 1), "no carrier")
        topology.set_carrier(net, 1, a, up=True)
        wait_for(lambda: planes(a)[1]["up"], "the carrier")
        expect(text(a, f"undrain {a.device} eth1"), "is up")
        wait_for(lambda: planes(a)[1]["bits_per_second"], "traffic to return")

        net.set_faults(Faults(loss=20, rate_mbit=10), plane=1)
        watch_on_a_terminal(a, rb"\x1b\[[\d;]+m +1  eth1 [^\x1b]*(LOSSY|AVOIDED|STALLED|DOWN)")


ktap.main()
