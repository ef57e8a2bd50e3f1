#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""Programs run unchanged with encryption on, and changes of keys lose nothing."""

from contextlib import contextmanager
from functools import partial
from unittest.mock import patch

from apps import programs, storage
from fabric import connect, topology
from fabric.stream import streaming, transfer
from lib import fabric, harness, ktap
from lib.host import configure
from lib.process import run
from psp.datagrams import listening
from psp.keys import MTU, Keys, count, encrypted, rises

HOSTILE = fabric.Faults(loss=3, duplicate=3, corrupt=3, reorder=25, delay_ms=0.5)
BASICS = "sends writes reads fetch_add_applies_once"
DATAGRAMS = "every_size_up_to_the_mtu multicast_reaches_each_member"


@ktap.mark("long", "ipv4", version=4)
@ktap.mark("quick", "ipv6", version=6)
def test_verbs(version):
    """The hosts send with different ciphers."""
    with encrypted() as (net, _):
        configure(net.b, cipher="aes-gcm-256")
        addresses = connect.addresses(net, version)
        harness.run(
            "verbs_datagram", net, DATAGRAMS, ends=[*zip(net.hosts, addresses, strict=True)]
        )
        connect.rdma_cm(net, addresses[1])
        transfer(net, 8, addresses)
        assert not count(net.a, "drop_replay") + count(net.b, "drop_replay")


def test_hostile_link():
    with encrypted(HOSTILE) as (net, _), rises(net.b, "drop_replay"), rises(net.b, "drop_auth"):
        harness.run("verbs_transfer", net, "writes")


@ktap.mark("long")
def test_both_ends_on_one_device():
    with encrypted() as (net, _), rises(net.a, "psp_challenges"):
        harness.run("verbs_transfer", net, BASICS, ends=[(net.a, net.a.ipv4)] * 2)


@ktap.mark("long", "blackhole", cut=lambda net: net.set_faults(topology.DEAD, plane=0))
@ktap.mark("long", "carrier", cut=lambda net: topology.set_carrier(net, 0, net.a, False))
def test_plane_fails(cut):
    with topology.planes(2) as net:
        Keys.new().encrypt(*net.hosts)
        with streaming(net, depth=2) as stream:
            stream.advance(16)
            assert min(topology.carried(net)) > 50_000
            cut(net)
            stream.advance(32)
        assert not count(net.b, "drop_plaintext")


@ktap.mark("long")
def test_port_leaves_room_for_psp():
    with fabric.direct(mtu=MTU - 1) as net:
        ktap.expect(run(f"ibv_devinfo -d {net.a.device}"), "active_mtu:\t\t4096")
        Keys.new().encrypt(*net.hosts)
        ktap.expect(run(f"ibv_devinfo -d {net.a.device}"), "active_mtu:\t\t2048")


@ktap.mark("long")
def test_rdma_cm_leaves_room_for_psp():
    with encrypted(mtu=fabric.MTU) as (net, _):
        connect.rdma_cm(net, net.b.ipv4)
        assert net.a.run("nstat -asz IpFragOKs").split()[-2] == "0"


def test_rotation_loses_nothing():
    with encrypted() as (net, old), listening(net.b) as listener:
        new = Keys.new(1)
        both = old.masters | new.masters
        with streaming(net, depth=2) as stream, listener.saying(net.a, "+", 100_000) as sender:
            for step in (Keys(both, 0), Keys(both, 1), new):
                for host in net.hosts:
                    stream.advance(2)
                    goal = len(listener.heard) + 10
                    sender.wait_until(lambda goal=goal: len(listener.heard) > goal, "datagrams")
                    step.load(host)
            stream.advance(2)
        heard = listener.heard
        assert sorted(map(int, heard)) == list(range(len(heard)))
        for host in net.hosts:
            assert count(host, "psp_challenges") >= 2
            names = ("drop_wrong_key", "drop_replay", "drop_psp_limit", "drop_unconfirmed")
            assert not [name for name in (*names, "tx_no_key") if count(host, name)]


@ktap.mark("long")
def test_connection_follows_the_setting_and_the_key():
    """It was made in plaintext, with packets that PSP makes too long for the link."""
    with fabric.direct() as net, streaming(net, depth=2) as stream:
        stream.advance(2)
        with rises(net.b, "psp_challenges"):
            keys = Keys.new().encrypt(*net.hosts)
        stream.advance(8)
        with rises(net.a, "tx_no_key"):
            configure(net.a, key="none")
        keys.load(net.a)
        stream.advance(8)
        configure(*net.hosts, encryption="off")
        stream.advance(8)


@ktap.mark("long")
def test_auto_chooses_metaroce():
    with encrypted() as (net, _):
        configure(*net.hosts, protocol="auto")
        connect.every_way(net)
        assert not count(net.a, "tx_not_covered")


@ktap.mark("long")
def test_device_goes_under_traffic():
    with encrypted() as (net, keys), harness.traffic(net, "holder") as (holder,):
        holder.wait_output("# moving")
        for cipher in ("aes-gcm-256", "aes-gcm-128") * 3:
            configure(*net.hosts, cipher=cipher, key="none")
            keys.load(*net.hosts)
        net.b.delete_device()
        net.b.add_device()


@ktap.mark("long", "clean", faults=None)
@ktap.mark("long", "lossy", faults=programs.LOSSY)
def test_nvme(faults):
    """Kernel clients work only in the initial namespace, where the hosts get new devices."""
    move = storage.in_initial_namespace

    @contextmanager
    def move_and_encrypt(net):
        with move(net) as hosts, rises(hosts[1], "psp_challenges"):
            Keys.new().encrypt(*hosts)
            yield hosts

    with (
        fabric.routed(faults, mtu=MTU) if faults else fabric.direct(mtu=MTU) as net,
        patch.object(storage, "in_initial_namespace", move_and_encrypt),
    ):
        storage.nvme(net)


def over(program, faults):
    if faults and getattr(program, "unreliable", False):
        faults = fabric.Faults(reorder=faults.reorder, delay_ms=faults.delay_ms)
    with encrypted(faults) as (net, _):
        program(net)


def c_cases(name, net):
    harness.run(f"verbs_{name}", net)


PROGRAMS = {**programs.PAIRS, "transfer": partial(c_cases, "transfer")}

ktap.main(
    ktap.Case(f"{name}/{link}", partial(over, program, faults), "long")
    for name, program in PROGRAMS.items()
    for link, faults in (("clean", None), ("lossy", programs.LOSSY))
)
