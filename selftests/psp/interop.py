# SPDX-License-Identifier: GPL-2.0
"""Checks the module against another implementation of PSP, in both directions.

As a program, it takes the path of the one in reference/, which is built on the crate psp_security.
"""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from fabric.stream import transfer
from lib import ktap
from lib.host import configure

from .codec import CIPHERS, PORT, Codec, Header
from .datagrams import listening
from .keys import Keys, encrypted
from .peer import ANSWER, CHALLENGE, ECHO, ECHO_REPLY, Peer, control, datagram, describe, tapping

WRITE = 0xC6


def exchange(make_codec: Callable[[Keys], Codec], version: int, key: int) -> None:
    """With that version of PSP, under the master key with that number."""
    with encrypted() as (net, _), tapping(net, net.a) as at_a, tapping(net, net.b) as at_b:
        keys = Keys.new(key).encrypt(*net.hosts)
        configure(*net.hosts, cipher=CIPHERS[version])
        codec = make_codec(keys)

        transfer(net, 2)
        seen = at_a.drain() + at_b.drain()
        assert {(it.port, Header.of(it.data).version) for it in seen} == {(PORT, version)}
        payloads = [codec.open(it.data) for it in seen]
        assert sum(len(it) > 1024 and it[0] == WRITE for it in payloads) >= 32

        with listening(net.b) as listener:
            peer = Peer(net, at_a, codec, version, key)
            peer.send(peer.seal(1, datagram(listener.qpn, "first")))
            peer.confirm()
            listener.hears("first")
            peer.send(peer.seal(2, datagram(listener.qpn, "partly clear"), crypt_offset=3))
            listener.hears("first", "partly clear")

        echoed = os.urandom(1000)
        peer.send(peer.seal(3, control(ECHO, bytes([0, 0, 0, 1, 0, 0, 0, 0]) + echoed)))
        header, reply = peer.receive(ECHO_REPLY)
        assert reply[8:] == echoed
        question = os.urandom(16) + describe(header, net.b.ipv4, net.a.ipv4)
        peer.message(CHALLENGE, question + bytes(4))
        assert peer.receive(ANSWER)[1] == question + (header.sequence + 1).to_bytes(4)


def cases(make_codec: Callable[[Keys], Codec]) -> Iterator[ktap.Case]:
    """One for each cipher."""
    for version, cipher in enumerate(CIPHERS):
        yield ktap.Case(f"exchange/{cipher}", partial(exchange, make_codec, version, version))


@dataclass
class Reference:
    """A `Codec`."""

    program: subprocess.Popen[str]
    keys: Keys

    def _ask(self, action: str, spi: int, *words: object) -> bytes:
        assert self.program.stdin and self.program.stdout
        master = self.keys.masters[spi >> 31].hex()
        print(action, master, spi, *words, file=self.program.stdin, flush=True)
        answer = self.program.stdout.readline()
        assert answer, f"psp_security could not {action} a packet"
        return bytes.fromhex(answer)

    def seal(self, header: Header, payload: bytes) -> bytes:
        """See `Codec`."""
        iv = header.stream << 32 | header.sequence
        return self._ask("seal", header.spi, header.version, payload.hex(), iv, header.crypt_offset)

    def open(self, packet: bytes) -> bytes:
        """See `Codec`."""
        header = Header.of(packet)
        return self._ask("open", header.spi, header.version, packet.hex())


if __name__ == "__main__":
    pipe = subprocess.PIPE
    with subprocess.Popen([sys.argv.pop(1)], stdin=pipe, stdout=pipe, text=True) as reference:
        ktap.main(cases(partial(Reference, reference)))
