# SPDX-License-Identifier: GPL-2.0
"""Requests about queue pairs, counters and qdiscs, whose replies can be read later.

Starting `rdma` or `tc` would take milliseconds from a running fabric.
"""

import os
import socket
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field

NETLINK_RDMA = 20
HEADER = struct.Struct("IHHII")
ATTRIBUTE = struct.Struct("HH")
ATTRIBUTE_TYPE_MASK = 0x3FFF
LARGEST_REPLY = 32768
NLM_F_REQUEST, NLM_F_ACK, NLM_F_DUMP, NLM_F_CREATE = 1, 4, 0x300, 0x400
NLMSG_ERROR, NLMSG_DONE = 2, 3

# From rdma/rdma_netlink.h.
NLDEV = 5 << 10
CMD_GET, CMD_RES_QP_GET, CMD_STAT_GET = NLDEV + 1, NLDEV + 10, NLDEV + 17
DEV_INDEX, DEV_NAME, PORT_INDEX, RES_QP, RES_LQPN = 1, 2, 3, 19, 21
DRIVER, DRIVER_STRING, DRIVER_U32, DRIVER_U64 = 52, 54, 57, 59
HWCOUNTERS, HWCOUNTER_NAME, HWCOUNTER_VALUE = 80, 82, 83

# From linux/rtnetlink.h and linux/pkt_sched.h.
RTM_NEWQDISC, RTM_GETQDISC = 36, 38
TCA_KIND, TCA_OPTIONS, TCA_STATS = 1, 2, 3
TCA_TBF_PARMS, TCA_TBF_RATE64, TCA_TBF_BURST = 1, 4, 6
TC_LINKLAYER_ETHERNET = 1
TBF_HANDLE = 1 << 16
U32_MAX = 0xFFFFFFFF
TC_H_ROOT = 0xFFFFFFFF
TCMSG = struct.Struct("4xiIII")
TC_STATS = struct.Struct("Q7I")
# Of struct tc_tbf_qopt, the rate's link layer, the rate and the limit.
TBF_PARMS = struct.Struct("xB6xI12xI8x")


def _request(kind: int, body: bytes, flags: int = 0) -> bytes:
    return HEADER.pack(HEADER.size + len(body), kind, NLM_F_REQUEST | flags, 0, 0) + body


def _attribute(kind: int, data: bytes) -> bytes:
    """The length of `data` must be a multiple of four."""
    return ATTRIBUTE.pack(ATTRIBUTE.size + len(data), kind) + data


def _u32(kind: int, value: int) -> bytes:
    return _attribute(kind, struct.pack("I", value))


def _aligned(length: int) -> int:
    return (length + 3) & ~3


def _messages(reply: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(reply):
        length, kind, *_ = HEADER.unpack_from(reply, at)
        yield kind, reply[at + HEADER.size : at + length]
        at += _aligned(length)


def _bodies(reply: bytes) -> Iterator[bytes]:
    return (body for kind, body in _messages(reply) if kind not in (NLMSG_ERROR, NLMSG_DONE))


def _attributes(data: bytes) -> Iterator[tuple[int, bytes]]:
    at = 0
    while at < len(data):
        length, kind = ATTRIBUTE.unpack_from(data, at)
        yield kind & ATTRIBUTE_TYPE_MASK, data[at + ATTRIBUTE.size : at + length]
        at += _aligned(length)


def _number(data: bytes) -> int:
    return int.from_bytes(data, "little")


def _text(data: bytes) -> str:
    return data.rstrip(b"\0").decode()


def connect(protocol: int = NETLINK_RDMA) -> socket.socket:
    """A socket in the caller's namespace."""
    return socket.socket(socket.AF_NETLINK, socket.SOCK_RAW, protocol)


def ask(kernel: socket.socket, request: bytes) -> bytes:
    """The first datagram of the reply, which is all of it unless the request is for a dump."""
    kernel.send(request)
    return kernel.recv(LARGEST_REPLY)


def dump(kernel: socket.socket, request: bytes) -> bytes:
    """The whole reply to a request for a dump."""
    reply = ask(kernel, request)
    while not any(kind in (NLMSG_ERROR, NLMSG_DONE) for kind, _ in _messages(reply)):
        reply += kernel.recv(LARGEST_REPLY)
    return reply


def devices() -> dict[str, int]:
    """The index of each RDMA device."""
    with connect() as kernel:
        reply = dump(kernel, _request(CMD_GET, b"", NLM_F_DUMP))
    described = (dict(_attributes(body)) for body in _bodies(reply))
    return {_text(device[DEV_NAME]): _number(device[DEV_INDEX]) for device in described}


def counters_request(device: int) -> bytes:
    """Asks for a device's counters."""
    return _request(CMD_STAT_GET, _u32(DEV_INDEX, device) + _u32(PORT_INDEX, 1))


def counters(reply: bytes) -> dict[str, int]:
    """Read the reply to a `counters_request`."""
    entries = (
        dict(_attributes(entry))
        for body in _bodies(reply)
        for _, entry in _attributes(dict(_attributes(body))[HWCOUNTERS])
    )
    return {_text(entry[HWCOUNTER_NAME]): _number(entry[HWCOUNTER_VALUE]) for entry in entries}


def queue_pair_request(device: int, number: int | None) -> bytes:
    """Asks for one of a device's queue pairs, or for a dump of all."""
    body = _u32(DEV_INDEX, device) + _u32(PORT_INDEX, 1)
    if number is None:
        return _request(CMD_RES_QP_GET, body, NLM_F_DUMP)
    return _request(CMD_RES_QP_GET, body + _u32(RES_LQPN, number))


@dataclass
class QueuePair:
    """What the driver says of a queue pair, by the names in Documentation/settings.rst."""

    number: int
    peer: str = ""
    flows: list[dict[str, int]] = field(default_factory=list)


def _queue_pair(attributes: dict[int, bytes]) -> QueuePair:
    found = QueuePair(_number(attributes[RES_LQPN]))
    values: dict[str, int] = {}
    kinds = (DRIVER_STRING, DRIVER_U32, DRIVER_U64)
    items = [item for item in _attributes(attributes.get(DRIVER, b"")) if item[0] in kinds]
    for (_, key), (kind, value) in zip(items[::2], items[1::2], strict=True):
        name = _text(key)
        if name == "flow":
            found.flows.append(values := {})
        if kind != DRIVER_STRING:
            values[name] = _number(value)
        elif name == "peer":
            found.peer = _text(value)
    return found


def queue_pairs(reply: bytes) -> Iterator[QueuePair]:
    """Read the reply to a `queue_pair_request`."""
    for body in _bodies(reply):
        attributes = dict(_attributes(body))
        if RES_LQPN in attributes:
            yield _queue_pair(attributes)
        for _, entry in _attributes(attributes.get(RES_QP, b"")):
            yield _queue_pair(dict(_attributes(entry)))


def set_tbf(ifindex: int, bytes_per_second: int, burst: int, limit: int) -> None:
    """Make or change a netdev's root qdisc, in the caller's namespace."""
    parameters = TBF_PARMS.pack(TC_LINKLAYER_ETHERNET, min(bytes_per_second, U32_MAX), limit)
    options = _attribute(TCA_TBF_PARMS, parameters) + _u32(TCA_TBF_BURST, burst)
    options += _attribute(TCA_TBF_RATE64, struct.pack("Q", bytes_per_second))
    body = TCMSG.pack(ifindex, TBF_HANDLE, TC_H_ROOT, 0)
    body += _attribute(TCA_KIND, b"tbf\0") + _attribute(TCA_OPTIONS, options)
    with connect(socket.NETLINK_ROUTE) as kernel:
        reply = ask(kernel, _request(RTM_NEWQDISC, body, NLM_F_ACK | NLM_F_CREATE))
    (error,) = struct.unpack_from("i", reply, HEADER.size)
    if error:
        raise OSError(-error, f"cannot set a tbf qdisc: {os.strerror(-error)}")


QDISCS_REQUEST = _request(RTM_GETQDISC, bytes(TCMSG.size), NLM_F_DUMP)


def root_qdiscs(reply: bytes) -> Iterator[tuple[int, int, int]]:
    """Read the reply to QDISCS_REQUEST: each netdev's index, backlog in bytes, and drops."""
    for body in _bodies(reply):
        ifindex, _, parent, _ = TCMSG.unpack_from(body)
        if parent == TC_H_ROOT:
            statistics = dict(_attributes(body[TCMSG.size :]))[TCA_STATS]
            _, _, drops, *_, backlog = TC_STATS.unpack_from(statistics)
            yield ifindex, backlog, drops
