#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The lab keeps the promises that outside scripts rely on."""

import signal
import tempfile
import time
from pathlib import Path

from lab import LAB
from lab.watchdog import POLL_SECONDS, Watchdog
from lib import ktap
from lib.process import Process

LAB_FAILED = 125
# The first run may have to prepare the kernel.
SECONDS = 500


def boot(script, *options, stdin=""):
    process = Process([LAB / "run", "--clean", *options, "--", "sh", "-c", script], stdin=stdin)
    process.wait(SECONDS, check=False)
    return process


def test_streams_status_variables_and_shares_pass_through():
    with tempfile.TemporaryDirectory() as directory:
        script = f"cat; echo err >&2; id -u >{directory}/user; ls /sys/class/net; "
        script += "printenv ONE EMPTY; exit 7"
        value = "a b='$(c)'\n*"
        variables = ["--env", "ONE=earlier", "--env", f"ONE={value}", "--env=EMPTY="]
        run = boot(script, "--share", directory, *variables, stdin="in\n")
        assert (run.status, run.stdout) == (7, f"in\nlo\n{value}\n\n"), run.output
        assert run.stderr.endswith("err\n"), run.stderr
        assert Path(directory, "user").read_text() == "0\n"


def test_a_variable_needs_a_name_and_a_value():
    for text in ("NAME", "=value", "TWO WORDS=value"):
        run = boot("true", "--env", text)
        assert run.status == 2 and "is not NAME=VALUE" in run.stderr, run.output


def test_only_a_process_that_may_run_can_hang():
    spin = ["sh", "-c", "while :; do :; done"]
    with Process("sleep 60") as asleep, Process(spin) as spinning, Process(spin) as stopped:
        stopped.popen.send_signal(signal.SIGSTOP)
        watchdogs = [Watchdog(process.popen.pid) for process in (asleep, spinning, stopped)]
        silences = [0, 0, 0]
        deadline = time.monotonic() + 60
        while min(silences[:2]) < POLL_SECONDS / 2 and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
            silences = [watchdog.silence() for watchdog in watchdogs]
        assert min(silences[:2]) >= POLL_SECONDS / 2 > silences[2], silences
        watchdogs[0].reset()
        assert watchdogs[0].silence() < silences[0]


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
