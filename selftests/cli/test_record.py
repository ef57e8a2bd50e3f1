#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""record and report, and the times in top's JSON."""

import csv
import json
import signal
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from cli.command import data, text
from fabric import topology
from lib import fabric, ktap
from lib.fabric import Faults
from lib.ktap import expect
from lib.process import wait_for


def rows(directory, name):
    file = Path(directory, f"{name}.csv")
    return list(csv.DictReader(file.read_text().splitlines())) if file.exists() else []


@contextmanager
def recording(host, directory):
    command = ["metaroce", "--json", "record", host.device, "-i", "0.1", "-o", directory]
    with host.entered():
        recorder = subprocess.Popen(command, stdout=subprocess.PIPE)
    try:
        wait_for(lambda: rows(directory, "goodput"), "a sample", 60)
        yield recorder
    finally:
        recorder.kill()


def test_record_follows_the_traffic_until_interrupted():
    def delivered(host):
        qps = data(host, f"status -i 0.001 {host.device}")["devices"][0]["qps"]
        return sum(flow["delivered_bytes"] for qp in qps for flow in qp["flows"])

    with (
        TemporaryDirectory() as out,
        topology.planes(2, Faults(rate_mbit=10)) as net,
        recording(net.a, out) as recorder,
        net.pair("ib_write_bw -d {dev} -x {gid} -t 16 -n 1000000"),
    ):
        wait_for(lambda: {"0", "1"} <= {row["plane"] for row in rows(out, "flows")}, "flows", 60)
        text(net.a, f"drain {net.a.device} eth1")
        wait_for(lambda: rows(out, "events"), "the event")
        least = delivered(net.a)
        recorder.send_signal(signal.SIGINT)
        (summary,) = json.loads(recorder.communicate(timeout=60)[0])
        assert recorder.returncode == 0

        recorded = sum(int(row["bytes"]) for row in rows(out, "goodput"))
        assert 0 < least <= recorded <= delivered(net.a)
        assert round(summary["goodput_bps"] * summary["duration_s"] / 8) == recorded
        page = Path(out, "report.html")
        before = page.read_text()
        expect(before, "eth1 is drained", "Round trip of", "by plane", "ib_write_bw QP")
        page.unlink()
        expect(text(net.a, f"report {out}"), "Goodput", str(page))
        assert page.read_text() == before


def test_record_ends_with_its_time_or_its_device():
    with TemporaryDirectory() as out, fabric.direct() as net:
        a = net.a
        expect(text(a, f"report {out}", 1), "lacks about.csv")
        with recording(a, out) as recorder:
            recorder.kill()
            recorder.wait()
        (summary,) = data(a, f"report {out}")
        assert summary["duration_s"] > 0 and "killed" in summary["error"], summary

        Path(out, "goodput.csv").unlink()
        with recording(a, out) as recorder:
            a.delete_device()
            (summary,) = json.loads(recorder.communicate(timeout=60)[0])
            assert recorder.returncode == 1 and summary["error"], summary
        assert Path(out, "report.html").exists()

        (summary,) = data(net.b, f"record {net.b.device} -d 0.3 -i 0.1 -o {out}")
        assert summary["duration_s"] >= 0.3 and summary["goodput_bps"] == 0, summary
        assert 1 <= len(rows(out, "goodput")) <= 3


def test_top_stamps_each_update():
    with fabric.direct() as net:
        start = time.time()
        lines = text(net.a, f"--json top -c 2 -i 0.1 {net.a.device}").splitlines()
        first, second = map(json.loads, lines)
        assert start < first["time"] <= second["time"] - 0.1 < time.time()
        assert first["devices"][0]["name"] == net.a.device


ktap.main()
