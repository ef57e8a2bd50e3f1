# SPDX-License-Identifier: GPL-2.0
"""Arithmetic on sequence numbers that wrap."""


def wrap(number: int, bits: int = 16) -> int:
    return number % (1 << bits)


def distance(start: int, end: int, bits: int = 16) -> int:
    """The signed number of steps from `start` to `end`, the short way round."""
    half = 1 << (bits - 1)
    return wrap(end - start + half, bits) - half


def before(first: int, second: int, bits: int = 16) -> bool:
    return distance(first, second, bits) > 0


class Unwrapper:
    """Extends the 16-bit numbers of one sequence to integers that never wrap."""

    def __init__(self, start: int | None = None) -> None:
        self._latest = start

    def __call__(self, number: int) -> int:
        if self._latest is None:
            self._latest = number
        return self._latest + distance(self._latest, number)

    def follow(self, number: int) -> int:
        """Extends `number`, and moves the point of reference up to it."""
        extended = self(number)
        self._latest = max(extended, self._latest or 0)
        return extended
