#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The demo, the benchmark and the profiler run to their reports. No speed is judged here."""

import json
import re
import tempfile
from pathlib import Path

from lib import ktap
from lib.process import run

BENCH = "python3 -m bench"


def test_demo_has_a_cell_for_each_loss():
    output = run(f"{BENCH} demo")
    assert re.search(r"(?m)MetaRoCE +our RoCEv2 +rxe$", output), output
    assert re.search(r"(?m)^ +0% ( +[\d.]+){3}$", output), output
    assert len(re.findall(r"(?m)^ +\d+% +[\d.]+( +[\d.]+| +gave up){2}$", output)) == 3, output


def test_speed_writes_the_table_as_json():
    with tempfile.TemporaryDirectory() as directory:
        output = run(f"{BENCH} speed latency --json {directory}/out.json")
        (row,) = json.loads(Path(directory, "out.json").read_text())["rows"]
    assert row["case"] == "latency" and f"{row['metaroce']:.2f}" in output, output


def test_each_workload_of_our_own_has_a_figure():
    output = run(f"{BENCH} speed writes-40x1 connect destroy deregister")
    assert len(re.findall(r"(?m)[\d.]+ +[\d.]+ k/s ", output)) == 4, output


def test_profile_names_the_module_and_its_crc():
    output = run(f"{BENCH} profile write")
    assert "crc32" in output and "metaroce_abstractions::" in output, output


ktap.main(tier="counted")
