#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The lab keeps the promises that outside scripts rely on."""

import tempfile
from pathlib import Path

from lab import LAB
from lib import ktap
from lib.process import Process

LAB_FAILED = 125
# The first run may have to prepare the kernel.
SECONDS = 500


def boot(script, *options, stdin=""):
    process = Process([LAB / "run", "--clean", *options, "--", "sh", "-c", script], stdin=stdin)
    process.wait(SECONDS, check=False)
    return process


def test_streams_status_and_shares_pass_through():
    with tempfile.TemporaryDirectory() as directory:
        script = f"cat; echo err >&2; id -u >{directory}/user; ls /sys/class/net; exit 7"
        run = boot(script, "--share", directory, stdin="in\n")
        assert (run.status, run.stdout) == (7, "in\nlo\n"), run.output
        assert run.stderr.endswith("err\n"), run.stderr
        assert Path(directory, "user").read_text() == "0\n"


def test_an_unknown_package_fails_the_run():
    run = boot("true", "--packages", "metaroce-no-such-package")
    assert run.status == LAB_FAILED and "cannot download" in run.stderr, run.output


def test_a_kernel_warning_fails_the_run():
    run = boot("echo '<4>WARNING: planted' >/dev/kmsg")
    assert run.status == LAB_FAILED and "WARNING: planted" in run.stderr, run.output


def test_a_command_that_outlasts_its_time_fails_the_run():
    run = boot("sleep 100", "--timeout", "1")
    assert run.status == LAB_FAILED and "timed out" in run.stderr, run.output


ktap.main(tier="host")
