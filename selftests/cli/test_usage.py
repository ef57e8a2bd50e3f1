#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Help, and wrong command lines. None of this needs a device."""

from cli.command import text
from lib import ktap
from lib.host import Namespace
from lib.ktap import expect

HERE = Namespace(None)


def test_help_is_a_command():
    assert text(HERE, "help") == text(HERE, "--help")
    assert text(HERE, "help apply") == text(HERE, "apply --help")


def test_a_wrong_command_line_exits_with_2():
    for arguments, message in [
        ("set mr0", "KEY=VALUE"),
        ("set mr0 beta", "not of the form KEY=VALUE"),
        ("set mr0 tx_flow=2", "did you mean tx_flows"),
        ("set mr0 tx_flows=0", "tx_flows takes 1 to"),
        ("set mr0 prefixes=::1", "add --profile"),
        ("set mr0 --profile far udp_port=1", "not a profile"),
        ("get mr0 tx_flow", "did you mean tx_flows"),
        ("ping 192.0.2.1 2001:db8::1", "separately"),
        ("doctor --peer 0.0.0.0", "not one host"),
    ]:
        expect(text(HERE, arguments, 2), message)


ktap.main()
