# SPDX-License-Identifier: GPL-2.0
"""Key files, and fabrics that encrypt."""

import os
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from lib import fabric
from lib.fabric import Fabric, Faults
from lib.host import Host, configure
from lib.process import wait_for

# It carries 4096 bytes with PSP, also over IPv6.
MTU = 4228


@dataclass(frozen=True)
class Keys:
    """What a key file holds."""

    masters: dict[int, bytes]
    send: int = 0

    @classmethod
    def new(cls, number: int = 0) -> "Keys":
        """One random key."""
        return cls({number: os.urandom(32)}, number)

    @classmethod
    def read(cls, path: Path) -> "Keys":
        """Read a file as the manual describes it."""
        file = tomllib.loads(path.read_text())
        assert file["version"] == 1
        numbers = [number for number in (0, 1) if f"key{number}" in file]
        return cls({n: bytes.fromhex(file[f"key{n}"]) for n in numbers}, file["send"])

    @property
    def text(self) -> str:
        """The file's text."""
        keys = "".join(f'key{n} = "{key.hex()}"\n' for n, key in self.masters.items())
        return f"version = 1\n{keys}send = {self.send}\n"

    def load(self, *hosts: Host, profile: str = "") -> None:
        """Give them to the hosts' devices, or to a profile of each."""
        configure(*hosts, **{f"profiles/{profile}/key" if profile else "key": self.text})

    def encrypt(self, *hosts: Host) -> "Keys":
        """Load them, and turn encryption on."""
        self.load(*hosts)
        configure(*hosts, encryption="psp")
        return self


@contextmanager
def encrypted(faults: Faults | None = None, mtu: int = MTU) -> Iterator[tuple[Fabric, Keys]]:
    """A cable, or a router with `faults`. Nothing may cross it in plaintext."""
    with fabric.routed(faults, mtu=mtu) if faults else fabric.direct(mtu=mtu) as net:
        yield net, Keys.new().encrypt(*net.hosts)
        assert not any(count(host, "drop_plaintext") for host in net.hosts)


@contextmanager
def folder() -> Iterator[Path]:
    """A temporary directory that every user may enter."""
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        yield Path(name)


def count(host: Host, counter: str) -> int:
    """One counter, without starting a process."""
    directories = (host.sysfs / "hw_counters", host.sysfs / "ports/1/hw_counters")
    (directory,) = (it for it in directories if (it / counter).exists())
    (directory / "lifespan").write_text("0")
    return int((directory / counter).read_text())


@contextmanager
def rises(host: Host, counter: str, amount: int = 1) -> Iterator[None]:
    """Require that a counter soon grows by at least `amount`."""
    goal = count(host, counter) + amount
    yield
    wait_for(lambda: count(host, counter) >= goal, f"{counter} to grow by {amount}", 15)
