# SPDX-License-Identifier: GPL-2.0
"""Saved machines, which spare each emulated run the boot of its kernel.

A template is a guest stopped in `initramfs-init`, before it has mounted anything: a file with its
memory, which every run maps privately, and a file with the state of its devices.
"""

import json
import socket
import time
from pathlib import Path
from typing import Any

from . import LabError

WAITING = b"waiting for the time"


class Monitor:
    """QEMU's machine protocol, set up to migrate everything but memory."""

    def __init__(self, port: socket.socket) -> None:
        self._stream = port.makefile("rw")
        self._call("qmp_capabilities")
        capability = {"capability": "x-ignore-shared", "state": True}
        self._call("migrate-set-capabilities", capabilities=[capability])

    def save(self, state: Path) -> None:
        """Stop the guest and write its state."""
        self._call("stop")
        self._migrate("migrate", state)

    def restore(self, state: Path) -> None:
        """Load a state and let the guest go on."""
        self._migrate("migrate-incoming", state)
        self._call("cont")

    def _migrate(self, command: str, state: Path) -> None:
        self._call(command, uri=f"file:{state}")
        while (status := self._call("query-migrate").get("status")) != "completed":
            if status == "failed":
                raise LabError(f"QEMU cannot use {state}")
            time.sleep(0.005)

    def _call(self, command: str, **arguments: object) -> dict[str, Any]:
        try:
            print(json.dumps({"execute": command, "arguments": arguments}), file=self._stream)
            self._stream.flush()
            for reply in map(json.loads, self._stream):
                if "error" in reply:
                    raise LabError(f"QEMU refused {command}: {reply['error']['desc']}")
                if "return" in reply:
                    return dict(reply["return"])
        except ConnectionError:
            pass
        raise LabError(f"QEMU stopped during {command}")
