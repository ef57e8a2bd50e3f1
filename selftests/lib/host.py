# SPDX-License-Identifier: GPL-2.0
"""Network namespaces, and hosts: namespaces with an RDMA device."""

import itertools
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from ipaddress import IPv6Address
from pathlib import Path

from .process import TIMEOUT, Command, Environment, Process, run, wait_for, words

TCP_LISTEN = "0A"


@dataclass
class Namespace:
    """A named network namespace. The name None is the caller's own."""

    netns: str | None

    def spawn(self, command: Command, env: Environment = None, stdin: str = "") -> Process:
        """Start a command here."""
        prefix = ["ip", "netns", "exec", self.netns] if self.netns else []
        return Process([*prefix, *words(command)], env, stdin)

    def run(
        self,
        command: Command,
        timeout: float = TIMEOUT,
        check: bool = True,
        env: Environment = None,
        stdin: str = "",
    ) -> str:
        """Run a command here to its end, and return its standard output."""
        return self.spawn(command, env, stdin).wait(timeout, check)

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Move the calling thread here. Sockets and children made meanwhile stay here."""
        own = "/proc/thread-self/ns/net"
        with open(own) as home, open(f"/run/netns/{self.netns}" if self.netns else own) as here:
            os.setns(here, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(home, os.CLONE_NEWNET)

    def batch(self, tool: str, *lines: str) -> None:
        """Run lines of `ip`, `tc` or `rdma` in one process."""
        with self.entered():
            run([tool, "-b", "-"], stdin="".join(f"{line}\n" for line in lines))

    def sysctl(self, name: str, value: object) -> None:
        """Set a network sysctl, such as net.ipv4.ip_forward."""
        with self.entered():
            Path("/proc/sys", name.replace(".", "/")).write_text(str(value))

    def receive_on(self, netdev: str, cpus: int) -> None:
        """Have RPS spread the flows that a netdev receives over the first `cpus` CPUs."""
        mask = f"{(1 << cpus) - 1:x}"
        self.run(["tee", f"/sys/class/net/{netdev}/queues/rx-0/rps_cpus"], stdin=mask)

    def keep_order(self, netdev: str) -> None:
        """Receive on one CPU. A veth reorders the packets that two CPUs send into it."""
        self.receive_on(netdev, 1)

    def tcp_listeners(self) -> set[int]:
        """The TCP ports that have a listener."""
        with self.entered():
            tables = [Path("/proc/thread-self/net", name).read_text() for name in ("tcp", "tcp6")]
        rows = (line.split() for table in tables for line in table.splitlines())
        return {int(row[1].split(":")[1], 16) for row in rows if row[3] == TCP_LISTEN}


@dataclass(frozen=True)
class Port:
    """A host's interface to one plane."""

    netdev: str
    ipv4: str
    ipv6: str


@dataclass
class Host(Namespace):
    """A namespace with an RDMA device over one port per plane."""

    device: str
    ports: list[Port] = field(default_factory=list)
    # What `add_device` last made.
    driver: str = "metaroce"

    @property
    def netdev(self) -> str:
        """The first plane's interface."""
        return self.ports[0].netdev

    @property
    def ipv4(self) -> str:
        """The first plane's IPv4 address."""
        return self.ports[0].ipv4

    @property
    def ipv6(self) -> str:
        """The first plane's global IPv6 address."""
        return self.ports[0].ipv6

    @property
    def sysfs(self) -> Path:
        """The device's directory."""
        return Path("/sys/class/infiniband", self.device)

    @property
    def configfs(self) -> Path:
        """The directory of the device's settings."""
        return Path("/sys/kernel/config/metaroce", self.device)

    def add_device(self, driver: str = "metaroce") -> None:
        """Create the device on every plane, and wait for its GIDs. rxe takes only the first.

        `driver` is "rxe", or the module's protocol: "metaroce", "rocev2" or "auto".
        """
        self.driver = driver
        kind, ports = ("rxe", self.ports[:1]) if driver == "rxe" else ("metaroce", self.ports)
        self.batch(
            "rdma", *(f"link add {self.device} type {kind} netdev {p.netdev}" for p in ports)
        )
        if driver != kind:
            configure(self, protocol=driver)
        self.gid_index()

    def delete_device(self) -> None:
        """Delete the device, if it is still there."""
        if self.sysfs.exists():
            run(["rdma", "link", "delete", self.device])

    def await_removal(self, timeout: float = 30) -> None:
        """Wait until the device is gone."""
        wait_for(lambda: not self.sysfs.exists(), f"{self.device} to go", timeout)

    def gid_index(self, address: str | None = None) -> int:
        """The index of an address's GID, once it has one. The default is the IPv4 address."""
        address = address or self.ipv4
        gid = IPv6Address(address if ":" in address else f"::ffff:{address}")

        def find() -> str | None:
            for entry in (self.sysfs / "ports/1/gids").iterdir():
                with suppress(OSError):
                    if IPv6Address(entry.read_text().strip()) == gid:
                        return entry.name
            return None

        return int(wait_for(find, f"the GID of {address} on {self.device}"))

    def counters(self) -> dict[str, int]:
        """The device's counters, both those of `rdma statistic` and those of sysfs alone."""
        (link,) = json.loads(run(f"rdma -j statistic show link {self.device}/1"))
        files = {file.name: int(file.read_text()) for file in self.sysfs.glob("hw_counters/*")}
        return {
            name: value
            for name, value in (link | files).items()
            if isinstance(value, int) and name not in ("ifindex", "port", "lifespan")
        }

    def cm_listeners(self) -> set[int]:
        """The rdma_cm identifiers that listen on the device."""
        identifiers = json.loads(run(f"rdma -j resource show cm_id link {self.device}") or "[]")
        return {entry["cm-idn"] for entry in identifiers if entry.get("state") == "LISTEN"}

    @contextmanager
    def serve(
        self, command: Command, env: Environment = None, port: int | None = None
    ) -> Iterator[Process]:
        """Start a server, and wait until it listens on TCP or rdma_cm.

        Name its TCP `port` if it opens other listeners first.
        """
        known = self.tcp_listeners()
        polls = itertools.count(1)

        def listening() -> object:
            opened = self.tcp_listeners() - known
            if port:
                return port in opened
            # Asking rdma_cm costs a process, so do it less often.
            return opened or (next(polls) % 8 == 0 and self.sysfs.exists() and self.cm_listeners())

        with self.spawn(command, env) as server:
            server.wait_until(listening, "a listener")
            yield server


def configure(*hosts: Host, **files: object) -> None:
    """Write to files of the hosts' devices in configfs."""
    for host in hosts:
        for name, value in files.items():
            (host.configfs / name).write_text(f"{value}\n")
