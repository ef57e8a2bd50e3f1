# SPDX-License-Identifier: GPL-2.0
"""Tells a guest that hangs from one that the host keeps from running."""

import os
import time
from contextlib import suppress
from pathlib import Path

POLL_SECONDS = 1
# A longer pause between two looks means that the runner itself was stopped or blocked.
LONGEST_STEP_SECONDS = 2 * POLL_SECONDS
SLEEPING = "S"


def _status(task: Path) -> list[str]:
    """The fields of a task's stat file, from its state on."""
    return (task / "stat").read_text().rpartition(")")[2].split()


class Watchdog:
    """Counts the seconds for which a process has been silent by its own doing.

    They pass while it runs or sleeps, but not while it waits for a CPU or a disk, or is stopped.
    """

    def __init__(self, pid: int) -> None:
        self._process = Path(f"/proc/{pid}")
        self._looked = time.monotonic()
        self._used = self._cpu_seconds()
        self._silence = 0.0

    def reset(self) -> None:
        """Note a sign of life."""
        self._silence = 0.0

    def silence(self) -> float:
        """The seconds since the last sign of life. Ask about every POLL_SECONDS."""
        now = time.monotonic()
        if now - self._looked >= POLL_SECONDS:
            step, used = min(now - self._looked, LONGEST_STEP_SECONDS), self._cpu_seconds()
            self._silence += step if self._sleeps() else min(step, used - self._used)
            self._looked, self._used = now, used
        return self._silence

    def _cpu_seconds(self) -> float:
        user, system = _status(self._process)[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def _sleeps(self) -> bool:
        for thread in (self._process / "task").iterdir():
            # The thread may end meanwhile.
            with suppress(OSError):
                if _status(thread)[0] != SLEEPING:
                    return False
        return True
