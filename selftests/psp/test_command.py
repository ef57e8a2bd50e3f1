#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""`metaroce key`, key files in a configuration, and what the other commands say of keys."""

import os
import stat

from cli.command import attempt, data, text
from lib import fabric, ktap
from lib.host import Namespace, configure
from lib.ktap import expect
from lib.process import run
from psp.keys import MTU, Keys, encrypted, folder

HERE = Namespace(None)
NOBODY = "setpriv --reuid=65534 --regid=65534 --clear-groups"


def test_from_generating_to_pinging():
    with fabric.direct(mtu=MTU) as net, folder() as home:
        file, a = home / "fabric.key", net.a
        printed = text(HERE, f"key generate {file}")
        keys = Keys.read(file)
        assert stat.S_IMODE(file.stat().st_mode) == 0o600
        expect(text(HERE, f"key generate {file}", 1), "exists already")
        assert Keys.read(file) == keys

        expect(text(a, f"set {a.device} encryption=psp"), "sends nothing", "key load")
        expect(text(a, f"ping {net.b.ipv4}", 1), "no key is loaded")
        expect(text(a, f"doctor {a.device}", 1), "no key is loaded")
        fingerprint = printed.split()[-1]
        for host in net.hosts:
            printed += text(host, f"key load {host.device} {file}")
        printed += text(net.b, f"set {net.b.device} encryption=psp")
        for peer in (net.b.ipv4, net.b.ipv6):
            paths = data(a, f"ping {peer} -c 2 -i 0.02 -s 4000")["paths"]
            assert [path["verdict"] for path in paths] == ["ok"] * 4, paths
        printed += (status := text(a, f"status {a.device}"))
        expect(status, f"PSP with aes-gcm-128, key0 {fingerprint}")
        expect(text(a, f"doctor {a.device} --peer {net.b.ipv4}"), "answers packets of 4096")

        printed += text(a, f"get {a.device}") + run("dmesg")
        readable = (it for it in a.configfs.iterdir() if it.is_file() and it.stat().st_mode & 0o444)
        printed += "".join(it.read_text() for it in readable)
        assert keys.masters[0].hex()[:16] not in printed
        with ktap.raises(PermissionError):
            (a.configfs / "key").read_text()
        expect(text(a, f"key unload {a.device}"), "no key", "sends nothing")


def test_bad_file_changes_nothing():
    with encrypted() as (net, keys), folder() as home:
        file, a = home / "bad.key", net.a
        before, other = (a.configfs / "keys").read_text(), Keys.new()
        file.write_text(other.text)
        file.chmod(0o640)
        expect(text(a, f"key load {a.device} {file}", 1), f"chmod 600 {file}")
        file.chmod(0o600)
        expect(text(a, f"key load {a.device} {file} --profile x", 1), "has no profile x")
        os.chown(file, 65534, 65534)
        expect(attempt(a, f"key load {a.device} {file}", NOBODY).output, "as root")
        short = other.text.replace('"\n', '0"\n')
        file.write_text(short)
        output = text(a, f"key load {a.device} {file}", 1)
        expect(output, f"{file}: line 2: a key is 64")
        with ktap.raises(OSError, "Invalid argument"):
            configure(a, key=short)
        assert other.masters[0].hex()[:16] not in output + run("dmesg")
        assert (a.configfs / "keys").read_text() == before

        file.write_text(keys.text.replace("\n", "\r\n"), encoding="utf-16")
        expect(text(a, f"key load {a.device} {file}"), before.split()[1])


def test_rotation_changes_the_file_step_by_step():
    with folder() as home:
        file = home / "fabric.key"
        text(HERE, f"key generate {file}")
        os.chown(file, 65534, 65534)
        old = Keys.read(file)
        expect(text(HERE, f"key rotate {file} switch", 1), "next step for this file is add")
        steps = []
        for step in ("add", "switch", "retire"):
            expect(text(HERE, f"key rotate {file} {step}"), "Load it on every host")
            steps.append(Keys.read(file))
        new = steps[-1].masters
        assert steps == [Keys(old.masters | new, 0), Keys(old.masters | new, 1), Keys(new, 1)]
        assert (file.stat().st_uid, stat.S_IMODE(file.stat().st_mode)) == (65534, 0o600)
        assert list(home.iterdir()) == [file] and new[1] != old.masters[0]


def test_configuration_names_key_files():
    with fabric.direct(None) as net, folder() as home:
        file, a = home / "metaroce.toml", net.a
        file.write_text(f"""version = 1
            [devices.{a.device}]
            planes = ["eth0"]
            encryption = "psp"
            key_file = "fabric.key"
            [devices.{a.device}.profiles.red]
            prefixes = ["10.9.0.0/16"]
            key_file = "{home}/red.key"
        """)
        own = data(HERE, f"key generate {home}/fabric.key")["keys"]
        expect(text(a, f"apply {file}", 1), f"{file}:8: cannot read {home}/red.key")
        assert not a.sysfs.exists()
        red = data(HERE, f"key generate {home}/red.key")["keys"]
        steps = text(a, f"apply {file}").splitlines()
        assert steps[1].endswith("set encryption=psp"), steps
        assert steps[-2].endswith("red.key in profile red") and "fabric.key" in steps[-1], steps
        state = data(a, f"status {a.device}")["devices"][0]["encryption"]
        assert (state["on"], state["keys"], state["tenants"]) == (True, own, {"red": red}), state
        expect(text(a, f"apply {file}"), "nothing to change")


def test_mismatch_is_told_from_a_dead_path():
    with fabric.routed(mtu=MTU) as net:
        a, b = net.hosts
        ping = f"ping {b.ipv4} -c 1 -p 2 -W 0.4"
        Keys.new().encrypt(a)
        expect(text(a, ping, 1), "DEAD: Connection refused")
        Keys.new().encrypt(b)
        net.set_faults(fabric.Faults(loss=100))
        assert {path["verdict"] for path in data(a, ping, 1)["paths"]} == {"dead"}
        assert "MISMATCH" not in text(a, f"status {a.device}")
        net.set_faults(fabric.Faults())
        assert {path["verdict"] for path in data(a, ping, 1)["paths"]} == {"key_mismatch"}
        expect(text(a, "status"), f"KEY MISMATCH with {b.ipv4}", f"KEY MISMATCH with {a.ipv4}")
        expect(text(a, f"doctor {a.device} --peer {b.ipv4}", 1), "answers under another key")


ktap.main()
