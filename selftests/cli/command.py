# SPDX-License-Identifier: GPL-2.0
"""Runs the metaroce command on a host."""

import json
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from lib.host import Namespace
from lib.process import Process


def attempt(host: Namespace, arguments: str, prefix: str = "") -> Process:
    """Run the command to its end, whatever its status."""
    with host.entered():
        process = Process(f"{prefix} metaroce {arguments}")
    process.wait(check=False)
    return process


def text(host: Namespace, arguments: str, status: int = 0) -> str:
    """What the command prints on both streams, given that it ends with `status`."""
    process = attempt(host, arguments)
    if process.status != status:
        raise process.error(f"exit status {process.status}, not {status}")
    return process.output


def data(host: Namespace, arguments: str, status: int = 0) -> Any:
    """The same, as JSON."""
    return json.loads(text(host, f"--json {arguments}", status))


@contextmanager
def taken(host: Namespace, port: int) -> Iterator[None]:
    """Hold a UDP port."""
    with host.entered():
        holder = socket.socket(type=socket.SOCK_DGRAM)
    with holder:
        holder.bind(("0.0.0.0", port))
        yield
