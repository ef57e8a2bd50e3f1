# SPDX-License-Identifier: GPL-2.0
"""A running guest: its streams, its kernel's console and its result.

The guest's side is `init`. On the control port it says "ready", waits for "go", and ends with
"exit STATUS".
"""

import hashlib
import os
import re
import selectors
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

from . import ARCH, CACHE, LAB, TREE, LabError, qemu, say
from .build import Kernel
from .cable import Plug
from .template import WAITING, Monitor
from .watchdog import POLL_SECONDS, Watchdog

VIRTIO_PORTS = ("control", "stdin", "stdout", "stderr")
BOOT_SECONDS = 300
# The guest writes to the control port every second for as long as it can schedule.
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
    packages: list[Path]
    shares: list[Path]
    directory: Path
    command: list[str]
    environment: list[str]
    cpus: int
    memory_gib: int
    counted: bool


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

    _watchdog: Watchdog

    def __init__(self, settings: Settings, node: int, link: Plug | None) -> None:
        self.settings = settings
        self.node = node
        self.link = link
        self.console = bytearray()
        self.control = bytearray()
        self.ports: dict[str, socket.socket] = {}
        self._cleanup = ExitStack()

    def __enter__(self) -> Self:
        settings = self.settings
        with ExitStack() as cleanup, settings.kernel.held():
            directory = Path(cleanup.enter_context(tempfile.TemporaryDirectory(".run", dir=CACHE)))
            self._write_job(directory)
            processor = qemu.processor(settings.kernel, settings.counted)
            if ARCH == "arm64":
                # Without ACPI it has no NVDIMM, and no vmgenid for the copies of a template.
                options = qemu.memory_and_disk(settings.memory_gib) + qemu.boot(settings.kernel)
                cleanup.enter_context(self._qemu(directory, processor + options))
            elif processor == qemu.KVM:
                options = qemu.memory(settings.memory_gib, None, qemu.ROOT_IMAGE, write_back=False)
                options += qemu.boot(settings.kernel)
                cleanup.enter_context(self._qemu(directory, processor + options))
            else:
                cleanup.enter_context(self._resumed(directory, processor))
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
        if self.status is None and self._watchdog.silence() > limit:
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
        self._watchdog.reset()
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
            "environment": settings.environment,
            "counted": ["yes"] if settings.counted else [],
            "node": [str(self.node)] if self.link else [],
            "terminal": [os.environ.get("TERM", "dumb"), str(size.lines), str(size.columns)],
        }
        lines = (f"{name}=({shlex.join(words)})\n" for name, words in job.items())
        (directory / "job").write_text("".join(lines), errors="surrogateescape")
        shutil.copy(LAB / "init", directory)
        for package in settings.packages:
            os.link(package, directory / package.name)
        if settings.stages:
            trees = [word for stage in settings.stages for word in ("-C", str(stage), ".")]
            subprocess.check_call(["tar", "-cf", str(directory / "stage.tar"), *trees])

    @contextmanager
    def _resumed(self, directory: Path, processor: list[str]) -> Iterator[None]:
        """Run the guest from a template, which is made first if this hardware has none."""
        settings = self.settings
        options = processor + qemu.boot(settings.kernel, "lab_template=1")
        # Makes the copies of a template draw different random numbers.
        options += ["-device", "vmgenid"]
        hardware = (
            (options, settings.cpus, settings.memory_gib, len(settings.shares), self.node),
            (bool(settings.command), self.link.is_tap if self.link else None),
            qemu.ROOT_IMAGE.stat().st_size,
            [Path(file).stat().st_mtime_ns for file in (qemu.BASE[0], __file__, qemu.__file__)],
        )
        key = hashlib.sha256(repr(hardware).encode()).hexdigest()[:16]
        saved = settings.kernel.directory / "templates" / key
        if not saved.exists():
            self._save(directory, options, saved)
        options += qemu.memory(
            settings.memory_gib, saved / "ram", qemu.ROOT_IMAGE, write_back=False
        )
        with self._qemu(directory, [*options, "-incoming", "defer"]):
            Monitor(self.ports["monitor"]).restore(saved / "state")
            self.ports["console"].sendall(b"%d\n" % time.time())
            yield

    def _save(self, directory: Path, options: list[str], saved: Path) -> None:
        fresh = directory / "template"
        if not self._make_template(fresh, options):
            # On a busy host the kernel may fail to calibrate its timers, and then stall.
            say("the guest's kernel did not boot; trying once more")
            shutil.rmtree(fresh)
            self.console.clear()
            if not self._make_template(fresh, options):
                self.show_console()
                raise LabError("the guest's kernel does not boot")
        self.console.clear()
        saved.parent.mkdir(exist_ok=True)
        fresh.rename(saved)

    def _make_template(self, template: Path, options: list[str]) -> bool:
        """Boot as far as a template goes, and save that. Returns whether the kernel got there."""
        template.mkdir()
        memory = qemu.memory(
            self.settings.memory_gib, template / "ram", template / "root", write_back=True
        )
        with self._qemu(template.parent, options + memory):
            self._await_prompt()
            if WAITING not in self.console or KERNEL_FAULT.search(self.console):
                return False
            Monitor(self.ports["monitor"]).save(template / "state")
        return True

    def _await_prompt(self) -> None:
        """Read the console until a template waits for the time, hangs or stops."""
        console = self.ports["console"]
        console.settimeout(POLL_SECONDS)
        with suppress(ConnectionError):
            while WAITING not in self.console and self._watchdog.silence() <= BOOT_SECONDS:
                with suppress(TimeoutError):
                    if not (data := console.recv(4096)):
                        return
                    self.console += data

    @contextmanager
    def _qemu(self, directory: Path, options: list[str]) -> Iterator[None]:
        """Run QEMU, with a socket in `ports` for each of its streams."""
        command = ["setpriv", "--pdeathsig", "TERM", *qemu.BASE, *options]
        with ExitStack() as theirs:
            inherited = [self.link.fd] if self.link else []
            for name in ("console", "monitor", *VIRTIO_PORTS):
                self.ports[name], end = socket.socketpair()
                inherited.append(theirs.enter_context(end).fileno())
                command += ["-chardev", f"socket,id={name},fd={end.fileno()}"]
            process = subprocess.Popen(
                command + self._devices(directory),
                stdin=subprocess.DEVNULL if self.settings.command else None,
                pass_fds=inherited,
            )
        with process:
            try:
                self._watchdog = Watchdog(process.pid)
                yield
            finally:
                # QEMU restores a terminal only if it is asked to stop.
                process.send_signal(signal.SIGKILL if self.settings.command else signal.SIGTERM)

    def _devices(self, directory: Path) -> list[str]:
        settings = self.settings
        options = ["-smp", str(settings.cpus), "-serial", "chardev:console"]
        options += ["-mon", "monitor,mode=control", "-device", "virtio-serial-pci,max_ports=6"]
        for name in VIRTIO_PORTS:
            options += ["-device", f"virtserialport,chardev={name},name={name}"]
        if not settings.command:
            options += ["-chardev", "stdio,id=tty,signal=off", "-device", "virtconsole,chardev=tty"]
        exports = {"lab": directory, "modules": settings.modules, "tree": TREE}
        exports |= {f"share{index}": share for index, share in enumerate(settings.shares)}
        for tag, path in exports.items():
            options += qemu.export(tag, path)
        if self.link:
            options += ["-netdev", self.link.backend("link"), "-device"]
            options += [f"virtio-net-pci,netdev=link,romfile=,mac=02:00:00:00:00:0{self.node + 1}"]
        return options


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


def supervise(machines: list[Machine], timeout: int | None, on_ready: Callable[[], None]) -> int:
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
            relay(selector, POLL_SECONDS)
            if trouble := next(filter(None, map(Machine.trouble, machines)), None):
                raise fail(trouble)
            if len(selector.get_map()) < ports:
                raise fail("the virtual machine stopped before the command ended")
            if timeout and time.monotonic() - start > timeout:
                raise fail(f"timed out after {timeout} s")

    def failed() -> int:
        return next((machine.status for machine in machines if machine.status), 0)

    wait_until(lambda: all(machine.ready for machine in machines))
    on_ready()
    for machine in machines:
        machine.go()
    wait_until(lambda: bool(failed()) or all(machine.status == 0 for machine in machines))
    wait_until(lambda: not relay(selector, 0))
    if trouble := next(filter(None, map(Machine.trouble, machines)), None):
        raise fail(trouble)
    return failed()
