#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""What the RDMA core promises its clients in the kernel, with NVMe over Fabrics as the client."""

import re
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from apps import storage
from lib import fabric, ktap, process

# ib_drain_qp() waits this long for the last-WQE event, and then goes on without it.
LAST_WQE_TIMEOUT = 60


@contextmanager
def tracing(event: str) -> Iterator[Path]:
    """Trace `event` in a buffer of its own, and yield the file that shows it."""
    instance = Path("/sys/kernel/tracing/instances/handlers")
    instance.mkdir()
    try:
        (instance / "events" / event / "enable").write_text("1")
        yield instance / "trace"
    finally:
        instance.rmdir()


def test_handlers_run_in_a_softirq_with_interrupts_on() -> None:
    """Disconnecting flushes the receives from within modify_qp, which must call no handler."""
    with fabric.direct() as net, tracing("rdma_core/cq_schedule") as trace:
        storage.nvme(net)
        calls = re.findall(r"\] (.).(.)\S* +[\d.]+: cq_schedule", trace.read_text())
    # The marks of ftrace: only bottom halves are off, and a softirq is being served.
    assert set(calls) == {("b", "s")}, set(calls)


@ktap.mark("long")
def test_shared_receive_queue() -> None:
    """The target takes its commands from shared queues, and drains by the last-WQE event."""
    with fabric.direct() as net, ExitStack() as stack:
        process.run("modprobe -r nvmet-rdma")
        process.run("modprobe nvmet-rdma use_srq=1")
        stack.callback(process.run, "modprobe -r nvmet-rdma")
        start = time.monotonic()
        storage.nvme(net)
        assert time.monotonic() - start < LAST_WQE_TIMEOUT


ktap.main()
