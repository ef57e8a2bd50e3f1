# SPDX-License-Identifier: GPL-2.0
"""Programs that send datagrams one way, each in its host's namespace."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from lib import harness
from lib.fabric import Fabric
from lib.host import Host
from lib.process import Process

MULTICAST_QP = 0xFFFFFF


def start(host: Host, case: str, own: str, peer: str, **env: object) -> Process:
    """Start a case of psp_datagrams, whose end has the address `own`."""
    host.gid_index(own)
    ends, values = [(host, own), (host, peer)], {k: str(v) for k, v in env.items() if v}
    with host.entered():
        return harness.start("psp_datagrams", Fabric(host, host), case, ends=ends, env=values)


@dataclass
class Listener:
    """A UD queue pair, and the address or the group at which it is reached."""

    program: Process
    address: str
    qpn: int

    @property
    def heard(self) -> list[str]:
        """The text of each datagram so far."""
        return re.findall(r"# got (.*)\n", self.program.stdout)

    def hears(self, *texts: str) -> None:
        """Wait for the last of `texts`. They must be all that has come, in this order."""
        self.program.wait_output(f"# got {texts[-1]}\n", 20)
        assert self.heard == list(texts), self.heard

    def saying(self, host: Host, text: str, count: int = 1, source: str = "") -> Process:
        """Have `host` start to send `count` datagrams: `text` and a number."""
        own = source or host.ipv4
        return start(host, "say", own, self.address, QPN=self.qpn, TEXT=text, COUNT=count)

    def tell(self, host: Host, text: str, source: str = "") -> None:
        """Have it send one, which reads `text` and 0."""
        self.saying(host, text, 1, source).wait()


@contextmanager
def listening(host: Host, address: str = "", group: str = "") -> Iterator[Listener]:
    """A listener on `host`, perhaps in a multicast `group`."""
    address = address or host.ipv4
    with start(host, "listen_for_ever", address, address, GROUP=group) as program:
        program.wait_output("# qpn")
        (qpn,) = re.findall(r"# qpn (\d+)", program.stdout)
        yield Listener(program, group or address, MULTICAST_QP if group else int(qpn))
