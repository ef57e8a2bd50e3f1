# SPDX-License-Identifier: GPL-2.0
"""Proof, from the devices' counters, that a test's traffic went through them."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from . import fabric
from .host import Host

# SELFTEST_DRIVER=rxe tells a fault of a test or a program from a fault of the module.
DRIVER = os.environ.get("SELFTEST_DRIVER", "metaroce")


@contextmanager
def counting(*hosts: Host) -> Iterator[list[Counter[str]]]:
    """Yield a list that, once the block has ended, says how far each host's counters moved."""
    before = [Counter(host.counters()) for host in hosts]
    moved: list[Counter[str]] = []
    yield moved
    moved += [Counter(host.counters()) - old for host, old in zip(hosts, before, strict=True)]


@contextmanager
def crossing(hosts: tuple[Host, ...], payload: int) -> Iterator[None]:
    """Require that every device receives something, and all together at least `payload` bytes."""
    with counting(*hosts) as moved:
        yield
    received = [
        counters["rcvd_bytes" if host.driver == "rxe" else "rx_bytes"]
        for host, counters in zip(hosts, moved, strict=True)
    ]
    assert all(received) and sum(received) >= payload, f"received {received}, not {payload} bytes"


@contextmanager
def over(
    faults: fabric.Faults | None, mtu: int = fabric.MTU, driver: str = DRIVER
) -> Iterator[fabric.Fabric]:
    """A cable, which keeps batches whole, or a router with `faults`, whose loss must occur."""
    with (
        fabric.routed(faults, driver, mtu=mtu) if faults else fabric.direct(driver, mtu=mtu) as net
    ):
        yield net
        assert not (faults and faults.loss) or net.drops(), "the link lost nothing"
