# SPDX-License-Identifier: GPL-2.0
"""Child processes that are bounded in time and explain their failures."""

import os
import shlex
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Self

# A string is split as a shell would, with no expansion.
Command = str | Sequence[object]
Environment = Mapping[str, str] | None

TIMEOUT = 120.0


class CommandError(Exception):
    """A command failed or ran out of time. The message has its output."""


def words(command: Command) -> list[str]:
    """The argument vector of a command."""
    return shlex.split(command) if isinstance(command, str) else [str(word) for word in command]


def wait_for[T](probe: Callable[[], T | None], what: str, timeout: float = 30) -> T:
    """Poll until `probe` returns something true, and return that."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"waited {timeout} s for {what}")
        time.sleep(0.05)
    return result


class Process:
    """A command in the background. Leaving the context kills it and its children."""

    def __init__(self, command: Command, env: Environment = None, stdin: str = "") -> None:
        self.argv = words(command)
        self._stdout = os.memfd_create("stdout")
        self._stderr = os.memfd_create("stderr")
        with tempfile.TemporaryFile("w+") as source:
            source.write(stdin)
            source.seek(0)
            self.popen = subprocess.Popen(
                self.argv,
                stdin=source,
                stdout=self._stdout,
                stderr=self._stderr,
                env={**os.environ, **env} if env else None,
                start_new_session=True,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()

    def __del__(self) -> None:
        os.close(self._stdout)
        os.close(self._stderr)

    @staticmethod
    def _read(file: int) -> str:
        return os.pread(file, os.fstat(file).st_size, 0).decode(errors="replace")

    @property
    def stdout(self) -> str:
        """Standard output so far."""
        return self._read(self._stdout)

    @property
    def stderr(self) -> str:
        """Standard error so far."""
        return self._read(self._stderr)

    @property
    def output(self) -> str:
        """Standard output and then standard error."""
        return self.stdout + self.stderr

    @property
    def status(self) -> int | None:
        """The exit status, or None while the command runs."""
        return self.popen.poll()

    def error(self, what: str) -> CommandError:
        """An exception that quotes the command and the end of its output."""
        return CommandError(f"{shlex.join(self.argv)}: {what}\n{self.output[-4000:]}")

    def wait(self, timeout: float = TIMEOUT, check: bool = True) -> str:
        """Wait for the end and return standard output. With `check`, the status must be 0."""
        try:
            status = self.popen.wait(timeout)
        except subprocess.TimeoutExpired:
            self.kill()
            raise self.error(f"still running after {timeout} s") from None
        if check and status:
            raise self.error(f"exit status {status}")
        return self.stdout

    def wait_until(self, probe: Callable[[], object], what: str, timeout: float = 60) -> None:
        """Poll `probe` as `wait_for` does, but give up at once if the command ends."""
        try:
            wait_for(lambda: self.status is not None or probe(), what, timeout)
        except TimeoutError as error:
            raise self.error(str(error)) from None
        if self.status is not None and not probe():
            raise self.error(f"exit status {self.status} while waiting for {what}")

    def wait_output(self, text: str, timeout: float = 60) -> None:
        """Wait until the command has printed `text`."""
        self.wait_until(lambda: text in self.output, repr(text), timeout)

    def kill(self, number: int = signal.SIGKILL) -> None:
        """Signal the command and its children, and wait for it to end."""
        with suppress(ProcessLookupError):
            os.killpg(self.popen.pid, number)
        self.popen.wait(TIMEOUT)


def run(
    command: Command,
    timeout: float = TIMEOUT,
    check: bool = True,
    env: Environment = None,
    stdin: str = "",
) -> str:
    """Run a command to its end and return its standard output."""
    return Process(command, env, stdin).wait(timeout, check)
