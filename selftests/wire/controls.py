# SPDX-License-Identifier: GPL-2.0
"""The device's settings and counters, for which the specification defines no interface."""

from collections.abc import Callable
from contextlib import suppress

from lib import ktap

Value = int | str

BASELINE: dict[str, Value] = {
    # One flow, whose timers are too slow to interrupt a script.
    "tx_flows": 1,
    "rto_max_ms": 2000,
    "rto_min_us": 1_000_000,
    "default_rtt_us": 1_000_000,
    "eager_tail": "off",
    "cc": "baseline",
    "skip_slow_flows": "off",
    # The rest are metaroce's defaults.
    "ack_dscp": 46,
    "average_window": 8,
    "beta": "0.5",
    "brnr_backoff": 10,
    "data_dscp": 24,
    "epsilon": 1,
    "fast_start_burst": 4,
    "fast_start_idle_ms": 0,
    "fwnd_max": 128,
    "hold_packets": 1024,
    "hrnr_backoff": 10,
    "hrnr_timeout_ms": 0,
    "initial_window": 32,
    "lambda": 1,
    "max_ack_age": 64,
    "qp_timeout": 0,
    "qwnd_min": 1,
    "rate_cap_gbps": 0,
    "reducing_atomics": "off",
    "responder_reads": 256,
    "rto_burst": 1,
    "rto_entropy_retries": 0,
    "rto_linear_retries": 3,
    "rto_offset_us": 1000,
    "rx_flows": 256,
    "sack": "immediate",
    "sack_tolerance": "0.5",
    "send_last": "on",
    "trim_dscp": 0,
    "trimming": "off",
    "wqe_timeout_ms": 0,
}
"""Every setting that a case changes, with the value that the other cases rely on."""


class Controls:
    """`setter` raises `ktap.Skip` for what the device cannot do. Names are metaroce's."""

    def __init__(
        self,
        setter: Callable[[str, Value], None] | None = None,
        counter: Callable[[str], int] | None = None,
    ) -> None:
        self.counter = counter
        self._setter = setter
        self._changed: list[str] = []

    def prepare(self) -> None:
        for name, value in BASELINE.items():
            if self._setter:
                with suppress(ktap.Skip):
                    self._setter(name, value)

    def configure(self, **settings: Value) -> None:
        """Changes settings for the rest of the case. Call it before making the QP."""
        for name, value in settings.items():
            if not self._setter:
                raise ktap.Skip(f"needs {name}={value}")
            self._setter(name, value)
            self._changed.append(name)

    def restore(self) -> None:
        while self._changed and self._setter:
            name = self._changed.pop()
            self._setter(name, BASELINE[name])
