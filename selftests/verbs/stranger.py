# SPDX-License-Identifier: GPL-2.0
"""What a stranger needs to pose as the peer of the connection in verbs_source.c."""

from lib.host import Host
from lib.process import Process
from wire.packet import Data, Op, Reth, seal

OUTCOMES = ("drop_source_address", "data_received")


def first_write(program: Process) -> bytes:
    """The packet that the peer's first write would be, once `program` has connected."""
    program.wait_output("# connected")
    numbers = program.stdout.partition("# connected")[2].split()
    src_qp, dst_qp, psn, memory, rkey = map(int, numbers)
    write = Data(
        opcode=Op.WRITE,
        src_qp=src_qp,
        dst_qp=dst_qp,
        msn=psn & 0xFFFF,
        csn=psn >> 16,
        reth=Reth(memory, rkey, 8),
        payload=b"stranger",
    )
    return seal(write.encode())


def await_outcome(program: Process, host: Host) -> None:
    """Wait until `host` has refused or taken that packet."""
    program.wait_until(lambda: any(map(host.counters().get, OUTCOMES)), "the packet")
