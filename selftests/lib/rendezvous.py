# SPDX-License-Identifier: GPL-2.0
"""Keeps two copies of a script, on two hosts, in step."""

import socket
from contextlib import suppress

from .process import wait_for

PORT = 18514


class Rendezvous:
    """A TCP connection to the other host. The one that is `serving` waits for it."""

    def __init__(self, address: str, peer: str, serving: bool, timeout: float) -> None:
        if serving:
            self._socket = self._accept(address, peer)
        else:
            self._socket = wait_for(lambda: self._dial(peer), f"the script on {peer}", timeout)
        self._socket.settimeout(timeout)

    @staticmethod
    def _accept(address: str, peer: str) -> socket.socket:
        with socket.create_server((address, PORT)) as listener:
            while True:
                connection, (caller, _) = listener.accept()
                if caller == peer:
                    return connection
                connection.close()

    @staticmethod
    def _dial(peer: str) -> socket.socket | None:
        with suppress(OSError):
            return socket.create_connection((peer, PORT), 5)
        return None

    def swap(self, text: str) -> str:
        """Give the other host a short text, and return the one that it gives."""
        message = text.encode().ljust(256)
        self._socket.sendall(message)
        return self._socket.recv(len(message), socket.MSG_WAITALL).decode().rstrip()

    def meet(self, step: str) -> None:
        """Wait until the other host has come as far."""
        if self.swap(step) != step.rstrip():
            raise ConnectionError("the other host failed, or was given other options")
