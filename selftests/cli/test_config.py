#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""get, set and apply."""

import re
import tempfile
from pathlib import Path

from cli.command import attempt, data, taken, text
from lib import fabric, ktap
from lib.host import Namespace
from lib.ktap import expect
from lib.process import run

EXAMPLE = Path("/usr/share/doc/metaroce/examples/metaroce.toml")
CONFIGFS = Path("/sys/kernel/config/metaroce")


def apply(host, contents, options="", status=0):
    with tempfile.NamedTemporaryFile("w", suffix=".toml", newline="") as file:
        file.write(contents)
        file.flush()
        return text(host, f"apply {options} {file.name}", status)


def stored(device, file):
    return (CONFIGFS / device / file).read_text().strip()


def test_set_changes_all_or_nothing():
    with fabric.direct() as net:
        a, dev = net.a, net.a.device
        # The module accepts these only in the other order.
        text(a, f"set {dev} rto_min_us=500000 rto_max_ms=900 beta=0.25")
        changed = {"rto_min_us": 500000, "rto_max_ms": 900, "beta": 0.25}
        assert data(a, f"get {dev} --changed")["settings"] == changed
        assert stored(dev, "rto_min_us") == "500000"

        expect(text(a, f"set {dev} beta=1 tx_flows=0", 2), "tx_flows takes 1 to")
        expect(text(a, f"set {dev} beta=1 rto_max_ms=default", 1), "must not exceed")
        expect(text(a, "set nothing beta=1", 1), "no metaroce device nothing", dev)
        assert data(a, f"get {dev} --changed")["settings"] == changed

        text(a, f"set {dev} --profile far prefixes=10.8.0.0/16,fd08::/16 cc=swift")
        assert stored(dev, "profiles/far/cc") == "swift"
        assert text(a, f"get {dev} --profile far cc beta") == "cc=swift\nbeta=0.25\n"
        # This hides /sys/kernel/config.
        expect(a.run(f"metaroce get {dev} -c"), "far: prefixes=10.8.0.0/16,fd08::/16 cc=swift")

        user = "setpriv --reuid=65534"
        assert attempt(a, f"get {dev} beta", user).output == "beta=0.25\n"
        expect(attempt(a, f"set {dev} beta=1", user).output, "Permission denied", "as root")


def test_apply_reaches_the_file_and_stays_there():
    with fabric.direct(driver=None, planes=3) as net:
        a = net.a
        example = EXAMPLE.read_text().replace("mr0", a.device)
        expect(apply(a, example, "--dry-run"), "add the device on eth0")
        assert not a.sysfs.exists()

        apply(a, example)
        assert stored(a.device, "planes") == "0 eth0 up\n1 eth1 up"
        assert stored(a.device, "tx_flows") == "16"
        assert stored(a.device, "profiles/far/prefixes") == "10.8.0.0/16\n2001:db8:8::/48"
        assert apply(a, "\ufeff" + example.replace("\n", "\r\n")) == "nothing to change\n"

        apply(a, f"version = 1\n[devices.{a.device}]\nplanes = ['eth0', 'eth2', 'eth1']")
        assert stored(a.device, "planes") == "0 eth0 up\n1 eth2 up\n2 eth1 up"
        assert data(a, f"get {a.device} --changed") == {"settings": {}, "profiles": {}}


def test_apply_leaves_nothing_half_done():
    with fabric.direct(driver=None, planes=3) as net, taken(net.a, 3000):
        a = net.a
        first = f"version = 1\n[devices.{a.device}]\nplanes = ['eth0', 'eth1']\n"
        apply(a, first + "beta = 0.25\nprofiles.old = { cc = 'swift', prefixes = ['::1'] }")
        before = data(a, f"get {a.device}"), stored(a.device, "planes")

        second = first.replace(", 'eth1'", "") + "profiles.new.cc = 'swift'\n[devices.other]\n"
        for rest, message in [
            ("planes = ['eth1']\nbeta = 7", ".toml:7: beta takes"),
            ("planes = ['eth9']", ".toml:6: there is no network interface eth9"),
            # Only the module can refuse this one, after all the other changes.
            ("planes = ['eth1', 'eth2']\nudp_port = 3000", "nothing was changed"),
        ]:
            expect(apply(a, second + rest, status=1), message)
            assert (data(a, f"get {a.device}"), stored(a.device, "planes")) == before
            assert not (CONFIGFS / "other").exists()


def test_apply_reports_every_mistake():
    def blamed(contents, options=""):
        output = apply(Namespace(None), f"version = 1\n{contents}", options, 1)
        return re.findall(r"(?m)^metaroce: \S+\.toml:(\d+): (.*)", output)

    found = blamed("[devices.x]\nplanes = ['eth 0', 'eth0:1']\ncc = swift\nbeta = 7", "--check")
    assert [line for line, _ in found] == ["3", "3", "4", "5"], found
    expect(found[0][1], "cannot name a network interface")
    assert blamed("devices.y.planes = ['none0']\ndevices.x.planes = ['none1']") == [
        ("2", "there is no network interface none0"),
        ("3", "there is no network interface none1"),
    ]


def test_a_renamed_device_keeps_its_settings_and_frees_its_name():
    with fabric.direct(driver=None, planes=3) as net:
        a, b, old = net.a, net.b, net.a.device
        a.batch("rdma", f"link add {old} type metaroce netdev eth0")
        text(a, f"set {old} --profile far prefixes=10.8.0.0/16 cc=swift")
        settings = data(a, f"get {old}")
        with (a.configfs / "tx_flows").open("wb", buffering=0) as opened:
            for name in ("a_name_too_long_for_a_dentry_to_hold_inline_by_itself", "roce0"):
                run(f"rdma dev set {a.device} name {name}")
                a.device = name
                assert [it.name for it in CONFIGFS.iterdir()] == [name]
                assert data(a, f"get {name}") == settings
            opened.write(b"3")
        assert text(a, "get roce0 tx_flows") == "tx_flows=3\n"

        a.batch("rdma", "link add roce0 type metaroce netdev eth1")
        assert [plane["netdev"] for plane in data(a, "status")["devices"][0]["planes"]] == [
            "eth0",
            "eth1",
        ]
        b.device = old
        b.add_device()
        assert data(b, f"get {old} --changed") == {"settings": {}, "profiles": {}}
        text(a, f"doctor --peer {b.ipv4} --peer {b.ports[1].ipv4}")

        (a.configfs / "profiles/far").rmdir()
        (a.configfs / "profiles/near").mkdir()
        a.delete_device()
        assert [it.name for it in CONFIGFS.iterdir()] == [old]


ktap.main()
