#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
# Packages: prometheus-node-exporter
"""Prometheus's node exporter, which shows no RDMA device at all if one lacks port counters."""

import re
import socket

from lib import fabric, ktap
from lib.host import Host
from lib.ktap import expect
from lib.process import Process


def scrape(host: Host, exporter: Process) -> dict[str, float]:
    exporter.wait_until(lambda: 9100 in host.tcp_listeners(), "the exporter to listen")
    with host.entered():
        connection = socket.create_connection(("127.0.0.1", 9100), timeout=60)
    with connection, connection.makefile() as reply:
        connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
        samples = re.findall(r"(?m)^(node_.*) (\S+)$", reply.read())
    return {name: float(value) for name, value in samples}


def test_the_infiniband_collector_reads_the_device() -> None:
    with fabric.direct() as net:
        a = net.a
        net.run_pair("ibv_rc_pingpong -d {dev} -g {gid} -s 8192 -n 20 -e")
        before = a.counters()["tx_bytes"]
        # `ip netns exec` would mount a sysfs in which no device has counters.
        with a.entered():
            exporter = Process(
                "prometheus-node-exporter --web.listen-address=127.0.0.1:9100 "
                "--collector.disable-defaults --collector.infiniband"
            )
        with exporter:
            metrics = scrape(a, exporter)
        assert metrics['node_scrape_collector_success{collector="infiniband"}'], exporter.output
        port = f'{{device="{a.device}",port="1"}}'
        sent = metrics[f"node_infiniband_port_data_transmitted_bytes_total{port}"]
        assert 20 * 8192 < before <= sent <= a.counters()["tx_bytes"], (before, sent)
        assert metrics[f"node_infiniband_state_id{port}"] == 4
        expect(" ".join(metrics), f'board_id="software",device="{a.device}"')


ktap.main(tier="long")
