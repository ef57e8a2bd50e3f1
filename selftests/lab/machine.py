# SPDX-License-Identifier: GPL-2.0
"""A running guest: its streams, its kernel's console and its result.

The guest's side is `init`. On the control port it says "ready", waits for "go", and ends with
"exit STATUS".
"""

import os
import re
import selectors
import shlex
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from . import CACHE, LAB, TREE, LabError, qemu
from .build import Kernel

BOOT_SECONDS = 300
# The guest writes to the control port every few seconds for as long as it can schedule.
SILENCE_SECONDS = 180
REPORT_SECONDS = 3
REPORT_LINES = 200
KERNEL_FAULT = re.compile(
    rb"^(\[[^]]*\] *)*(WARNING:|BUG:|Oops|kernel BUG|Kernel panic|UBSAN:|rust_kernel: panicked"
    rb"|watchdog: BUG|INFO: task .* blocked|rcu: INFO:|unregister_netdevice: waiting"
    rb"|unreferenced object).*",
    re.MULTILINE,
)


@dataclass(frozen=True)
class Settings:
    """What to boot and what to run there."""

    kernel: Kernel
    modules: Path
    stages: list[Path]
    shares: list[Path]
    directory: Path
    command: list[str]
    cpus: int
    memory_gib: int
    counted: bool


def cable() -> list[socket.socket | None]:
    """The two ends of an Ethernet link."""
    return list(socket.socketpair())


def copy_to(stream: BinaryIO) -> Callable[[bytes], None]:
    """A reader that passes its bytes on at once."""

    def write(data: bytes) -> None:
        stream.write(data)
        stream.flush()

    return write


def forward_stdin(port: socket.socket) -> None:
    """Feed the command's input. A terminal is left to the user's shell."""
    with suppress(OSError):
        while not os.isatty(0) and (data := os.read(0, 65536)):
            port.sendall(data)
    with suppress(OSError):
        port.shutdown(socket.SHUT_WR)


class Machine:
    """One QEMU process, stopped on leaving the context."""

    def __init__(self, settings: Settings, node: int, link: socket.socket | None) -> None:
        self.settings = settings
        self.node = node
        self.link = link
        self.console = bytearray()
        self.control = bytearray()
        self.heard = time.monotonic()
        self.ports: dict[str, socket.socket] = {}
        self._inherited = [link] if link else []
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        with ExitStack() as cleanup:
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(".run", dir=CACHE)))
            self._write_job(directory)
            command = self._command(directory)
            process = cleanup.enter_context(
                subprocess.Popen(
                    ["setpriv", "--pdeathsig", "TERM", *command],
                    stdin=subprocess.DEVNULL if self.settings.command else None,
                    pass_fds=[end.fileno() for end in self._inherited],
                )
            )
            # QEMU restores a terminal only if it is asked to stop.
            cleanup.callback(process.kill if self.settings.command else process.terminate)
            for end in self._inherited:
                end.close()
            self._cleanup = cleanup.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._cleanup.close()

    @property
    def ready(self) -> bool:
        """Whether the guest has booted."""
        return b"ready\n" in self.control

    @property
    def status(self) -> int | None:
        """The command's exit status, once it has one."""
        found = re.search(rb"exit (\d+)\n", self.control)
        return int(found[1]) if found else None

    def readers(self) -> dict[socket.socket, Callable[[bytes], None]]:
        """What to do with the bytes from each port."""
        return {
            self.ports["console"]: self.console.extend,
            self.ports["control"]: self._hear,
            self.ports["stdout"]: copy_to(sys.stdout.buffer),
            self.ports["stderr"]: copy_to(sys.stderr.buffer),
        }

    def go(self) -> None:
        """Start the command."""
        self.ports["control"].sendall(b"go\n")
        if self.node == 0 and self.settings.command:
            threading.Thread(target=forward_stdin, args=[self.ports["stdin"]], daemon=True).start()
        else:
            self.ports["stdin"].shutdown(socket.SHUT_WR)

    def trouble(self) -> str | None:
        """Why the run must fail, if it must."""
        if fault := KERNEL_FAULT.search(self.console):
            return f"the guest's kernel reported: {fault[0].decode(errors='replace').strip()}"
        limit = SILENCE_SECONDS if self.ready else BOOT_SECONDS
        if self.status is None and time.monotonic() - self.heard > limit:
            return f"the guest hangs: no sign of life for {limit} s"
        return None

    def show_console(self) -> None:
        """Print the kernel's messages, from just before its first fault."""
        log = CACHE / "logs" / f"console{self.node}.log"
        log.write_bytes(self.console)
        lines = self.console.splitlines()
        faults = (number for number, line in enumerate(lines) if KERNEL_FAULT.match(line))
        start = max(next(faults, len(lines) - REPORT_LINES) - 10, 0)
        for line in lines[start : start + REPORT_LINES]:
            print(line.decode(errors="replace"), file=sys.stderr)
        if len(lines) > REPORT_LINES:
            print(f"The whole console is in {log}", file=sys.stderr)

    def _hear(self, data: bytes) -> None:
        self.heard = time.monotonic()
        self.control += data.replace(b".", b"")

    def _write_job(self, directory: Path) -> None:
        """Fill the directory that the guest mounts on /lab."""
        settings = self.settings
        size = shutil.get_terminal_size()
        job = {
            "tree": [str(TREE)],
            "shares": [str(share) for share in settings.shares],
            "directory": [str(settings.directory)],
            "command": settings.command,
            "node": [str(self.node)] if self.link else [],
            "terminal": [os.environ.get("TERM", "dumb"), str(size.lines), str(size.columns)],
        }
        lines = (f"{name}=({shlex.join(words)})\n" for name, words in job.items())
        (directory / "job").write_text("".join(lines), errors="surrogateescape")
        shutil.copy(LAB / "init", directory)
        if settings.stages:
            trees = [word for stage in settings.stages for word in ("-C", str(stage), ".")]
            subprocess.check_call(["tar", "-cf", str(directory / "stage.tar"), *trees])

    def _chardev(self, name: str) -> list[str]:
        self.ports[name], theirs = socket.socketpair()
        self._inherited.append(theirs)
        return ["-chardev", f"socket,id={name},fd={theirs.fileno()}"]

    def _command(self, directory: Path) -> list[str]:
        settings = self.settings
        command = qemu.boot(settings.kernel, settings.cpus, settings.memory_gib, settings.counted)
        command += [*self._chardev("console"), "-serial", "chardev:console"]
        for name in ("control", "stdin", "stdout", "stderr"):
            command += [*self._chardev(name), "-device", f"virtserialport,chardev={name},name={name}"]
        if not settings.command:
            command += ["-chardev", "stdio,id=tty,signal=off", "-device", "virtconsole,chardev=tty"]
        exports = {"lab": directory, "modules": settings.modules, "tree": TREE}
        exports |= {f"share{index}": share for index, share in enumerate(settings.shares)}
        for tag, path in exports.items():
            command += qemu.export(tag, path)
        if self.link:
            address = f"addr.type=fd,addr.str={self.link.fileno()}"
            command += ["-netdev", f"stream,id=link,server=off,{address}", "-device"]
            command += [f"virtio-net-pci,netdev=link,romfile=,mac=02:00:00:00:00:0{self.node + 1}"]
        return command


def relay(selector: selectors.BaseSelector, seconds: float) -> bool:
    """Pass on what the guests have written. Returns whether there was anything."""
    events = selector.select(seconds)
    for key, _ in events:
        data = b""
        with suppress(ConnectionResetError):
            data = os.read(key.fd, 65536)
        if not data:
            selector.unregister(key.fd)
        key.data(data)
    return bool(events)


def supervise(machines: list[Machine], timeout: int | None) -> int:
    """Run the command on every machine, and return the first failing status."""
    selector = selectors.DefaultSelector()
    for machine in machines:
        for port, reader in machine.readers().items():
            selector.register(port, selectors.EVENT_READ, reader)
    ports = len(selector.get_map())
    start = time.monotonic()

    def fail(cause: str) -> LabError:
        deadline = time.monotonic() + REPORT_SECONDS
        while selector.get_map() and time.monotonic() < deadline:
            relay(selector, 0.1)
        for machine in machines:
            machine.show_console()
        return LabError(next(filter(None, map(Machine.trouble, machines)), cause))

    def wait_until(done: Callable[[], bool]) -> None:
        while not done():
            relay(selector, 1)
            if trouble := next(filter(None, map(Machine.trouble, machines)), None):
                raise fail(trouble)
            if len(selector.get_map()) < ports:
                raise fail("the virtual machine stopped before the command ended")
            if timeout and time.monotonic() - start > timeout:
                raise fail(f"timed out after {timeout} s")

    def failed() -> int:
        return next((machine.status for machine in machines if machine.status), 0)

    wait_until(lambda: all(machine.ready for machine in machines))
    for machine in machines:
        machine.go()
    wait_until(lambda: bool(failed()) or all(machine.status == 0 for machine in machines))
    wait_until(lambda: not relay(selector, 0))
    if trouble := next(filter(None, map(Machine.trouble, machines)), None):
        raise fail(trouble)
    return failed()
