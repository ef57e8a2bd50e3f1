#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""get, set and apply."""

import tempfile
from pathlib import Path

from cli.command import attempt, data, taken, text
from lib import fabric, ktap
from lib.ktap import expect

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

        expect(text(a, f"set {dev} beta=1 tx_flow=2", 1), "did you mean tx_flows")
        expect(text(a, f"set {dev} beta=1 tx_flows=0", 1), "tx_flows takes 1 to")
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


ktap.main()
