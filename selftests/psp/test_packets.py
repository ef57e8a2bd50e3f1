#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What is on the wire, and what a device refuses."""

import os
import random
import time
from contextlib import ExitStack

from fabric.stream import streaming, transfer
from lib import fabric, harness, ktap
from lib.host import configure
from lib.process import run
from lib.traffic import counting
from psp import interop
from psp.codec import Header, OpenSsl
from psp.datagrams import listening
from psp.keys import MTU, Keys, count, encrypted, rises
from psp.peer import ANSWER, Peer, datagram, is_data, send, tapping

REFUSALS = ("drop_psp_header", "drop_wrong_key", "drop_auth")


def record(net, keys, listener, text):
    """Have a send a datagram, and return the packet."""
    with tapping(net, net.b) as tap:
        listener.tell(net.a, text)
        listener.program.wait_output(f"got {text}")
        (packet,) = (it.data for it in tap.drain() if is_data(it.data, OpenSsl(keys)))
    assert text.encode() not in packet
    return packet


def test_changed_or_repeated_packet_is_dropped():
    with encrypted() as (net, keys), listening(net.b) as listener:
        ends, packet = (net.a.ipv4, net.b.ipv4), record(net, keys, listener, "secret")
        with rises(net.b, "drop_replay", 2):
            send(net.a, ends, packet, packet)
        bad = [packet[:n] + bytes([packet[n] ^ 4]) + packet[n + 1 :] for n in range(len(packet))]
        bad += [packet[:n] for n in range(len(packet))] + [packet + b"\0", packet + bytes(9000)]
        send(net.a, ends, *bad)
        listener.program.wait_until(
            lambda: sum(count(net.b, name) for name in REFUSALS) == len(bad), "the drops", 10
        )
        assert all(count(net.b, name) for name in REFUSALS)
        listener.tell(net.a, "end")
        listener.hears("secret0", "end0")


def test_plaintext_and_another_key_are_dropped():
    with fabric.direct() as net, listening(net.b) as listener, tapping(net, net.a) as tap:
        keys = Keys.new().encrypt(net.b)
        with rises(net.b, "drop_plaintext"):
            listener.tell(net.a, "clear")
        assert not tap.drain()
        Keys.new().encrypt(net.a)
        with rises(net.b, "drop_wrong_key"), rises(net.a, "drop_wrong_key"):
            listener.tell(net.a, "wrong")
        keys.load(net.a)
        listener.tell(net.a, "right")
        listener.hears("right0")


@ktap.mark("quick", "unicast", group="")
@ktap.mark("quick", "multicast", group="239.1.1.9")
def test_replay_after_a_restart(group):
    """The old packet is refused, and the first new one is not."""
    with encrypted() as (net, keys), listening(net.b, group=group) as listener:
        net.a.batch("ip", "route add 224.0.0.0/4 dev eth0")
        packet = record(net, keys, listener, "before")
        configure(net.b, key="none")
        keys.load(net.b)
        with rises(net.b, "psp_challenges"), rises(net.b, "drop_replay"):
            send(net.a, (net.a.ipv4, listener.address), packet)
        configure(net.b, key="none")
        keys.load(net.b)
        time.sleep(0.5)
        listener.tell(net.a, "after")
        listener.hears("before0", "after0")
        with rises(net.b, "drop_replay"):
            send(net.a, (net.a.ipv4, listener.address), packet)


@ktap.mark("long")
def test_replay_to_a_new_device():
    with encrypted() as (net, keys):
        with listening(net.b) as listener:
            packet = record(net, keys, listener, "before")
        net.b.delete_device()
        net.b.add_device()
        keys.encrypt(net.b)
        with rises(net.b, "drop_replay"):
            send(net.a, (net.a.ipv4, net.b.ipv4), packet)
        assert not count(net.b, "drop_no_qp")


def test_packet_counts_only_between_its_own_addresses():
    with encrypted() as (net, keys), listening(net.b) as listener:
        packet = record(net, keys, listener, "once")
        a, b = net.a.ipv4, net.b.ipv4
        net.a.batch("ip", "address add 10.0.0.11/24 dev eth0")
        net.b.batch("ip", "address add 10.0.0.12/24 dev eth0")
        with rises(net.b, "drop_unconfirmed", 2), rises(net.a, "drop_unconfirmed"):
            send(net.a, ("10.0.0.11", b), packet)
            send(net.a, (a, "10.0.0.12"), packet)
            send(net.b, (b, a), packet)
        # The challenges came, and got no answer.
        assert count(net.a, "drop_control") and count(net.b, "drop_control")
        assert listener.heard == ["once0"] and not count(net.a, "drop_no_qp")


def test_window_and_floor():
    with encrypted() as (net, keys), listening(net.b) as listener, tapping(net, net.a) as tap:
        peer = Peer(net, tap, OpenSsl(keys))

        def say(*numbers):
            peer.send(*(peer.seal(n, datagram(listener.qpn, str(n))) for n in numbers))

        say(12, 9, 10)
        with rises(net.b, "drop_control"):
            peer.message(ANSWER, bytes(16) + peer.question()[16:] + bytes(4))
        with rises(net.b, "drop_replay"):
            answer = peer.confirm(floor=10)
        with rises(net.b, "drop_replay", 3), rises(net.b, "drop_control"):
            peer.send(answer)
            say(9, 60_000, 11, 11, 200_000, 13, 140_000)
        listener.hears("10", "12", "60000", "11", "200000", "140000")


@ktap.mark("long")
def test_no_iv_is_used_twice():
    """Not by two hosts, on two CPUs, nor after the key is loaded again."""
    with encrypted() as (net, keys), tapping(net, net.a) as at_a, tapping(net, net.b) as at_b:
        for _ in range(2):
            with streaming(net, qps=4, writes=4) as stream:
                stream.reach(16)
            configure(*net.hosts, key="none")
            keys.load(*net.hosts)
        headers = [Header.of(it.data) for it in at_a.drain() + at_b.drain()]
    assert len(set(headers)) == len(headers) > 500
    assert len({it.spi for it in headers}) == 4


@ktap.mark("quick", "no_key", files={"key": "none"}, counter="tx_no_key", why="no key is loaded")
@ktap.mark("quick", "rocev2", files={"protocol": "rocev2"}, why="cover protocol=rocev2")
@ktap.mark("long", "esun", files={"encapsulation": "esun"}, why="cover encapsulation=esun")
def test_it_never_falls_back(files, why, counter="tx_not_covered"):
    with encrypted() as (net, _), listening(net.b) as listener:
        configure(net.a, **files)
        ktap.expect(run("dmesg").splitlines()[-1], "sends nothing", why)
        with rises(net.a, counter):
            listener.tell(net.a, "datagram")
        with harness.start("verbs_transfer", net, "writes") as program:
            program.wait_until(lambda: count(net.a, counter) > 3, "a connection to try")
        assert count(net.a, "tx_packets") == count(net.b, "rx_packets") == 0


@ktap.mark("quick", "x1", rounds=1)
@ktap.mark("debug", "x10", rounds=10)
def test_mutations(rounds):
    """Noise disturbs no connection, and nonsense from a holder of the key only its own."""
    rng = random.Random(os.environ.get("ROBUST_SEED", 1))

    def mutant(packet):
        changed = bytearray(packet[: rng.choice([len(packet)] * 7 + [rng.randrange(80)])])
        for _ in range(rng.randint(1, 3) if changed else 0):
            changed[rng.randrange(min(len(changed), 64))] ^= 1 << rng.randrange(8)
        return bytes(changed)

    with harness.quiet_log(), encrypted() as (net, keys), ExitStack() as stack:
        with tapping(net, net.b) as tap:
            stack.enter_context(streaming(net, size=200, writes=32)).reach(32)
            recorded = [it.data for it in tap.drain()]
        with streaming(net, size=4096, depth=1) as stream, rises(net.b, "drop_auth", 100):
            for _ in range(rounds):
                noise = (mutant(it) for it in rng.choices(recorded, k=1000))
                send(net.a, (net.a.ipv4, net.b.ipv4), *noise)
                stream.advance(2)

        payloads = [OpenSsl(keys).open(it) for it in recorded]
        with counting(net.b) as moved, tapping(net, net.a) as tap:
            peer = Peer(net, tap, OpenSsl(keys))
            peer.send(peer.seal(0, datagram(0, "")))
            peer.confirm()
            numbers = range(1, 1000 * rounds)
            with rises(net.b, "drop_short"):
                peer.send(*(peer.seal(number, mutant(rng.choice(payloads))) for number in numbers))
        assert moved[0]["drop_source_qp"] and moved[0]["drop_no_qp"], moved
        transfer(net, 2)


@ktap.mark("long")
def test_strangers_displace_no_stream():
    """A recorded packet comes from thousands of addresses, beside a stream that must go on."""
    with fabric.routed(mtu=MTU) as net, listening(net.b) as listener:
        keys = Keys.new().encrypt(*net.hosts)
        packet = record(net, keys, listener, "before")
        with rises(net.b, "drop_unconfirmed", 1000):
            for number in range(2000):
                source = f"10.0.{8 + number // 250}.{1 + number % 250}"
                send(net.routers[0], (source, net.b.ipv4), packet)
            listener.tell(net.a, "after")
        listener.hears("before0", "after0")


ktap.main(interop.cases(OpenSsl))
