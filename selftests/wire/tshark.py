# SPDX-License-Identifier: GPL-2.0
"""Holds the Wireshark dissector's reading of a capture against the Python codec's."""

import os
import shutil
import tempfile
from pathlib import Path

from lib.process import run
from wire.frame import Frame, read_pcap
from wire.packet import (
    IMMEDIATES,
    UNRELIABLE_TYPE,
    Ack,
    Data,
    Echo,
    Op,
    Unreliable,
    UnreliableFlag,
    decode,
)

DISSECTOR = Path(__file__).resolve().parents[2] / "wireshark/metaroce.lua"

# The dissector's fields have the names of the codec's.
NUMBERS = """opcode version flow dst_qp src_qp fsn una tag ack_request retransmitted timed_out pad
posn csn msn rate timestamp address rkey length immediate invalidate operand compare original ce
cumulative max_fsn status cdmsn ports selected refused flows posted_csn type identifier error
mcrc_ok connection_id solicited greeting.flags greeting.epoch greeting.peer_epoch
greeting.receive_psn greeting.send_psn uc.flags uc.message""".split()  # noqa: SIM905


def dissect(capture: Path, fields: list[str]) -> list[dict[str, str]]:
    """For each MetaRoCE frame, those of `fields` that it has."""
    columns = [word for name in fields for word in ("-e", name)]
    # tshark takes no other plugin directory for root. Others may be unable to read the originals.
    user = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"] * (os.geteuid() == 0)
    with tempfile.TemporaryDirectory() as home:
        script, copy = (shutil.copyfile(p, Path(home, p.name)) for p in (DISSECTOR, capture))
        for path in (Path(home), script, copy):
            path.chmod(0o755)
        command = [*user, "tshark", "-n", "-r", copy, "-Y", "metaroce", "-T", "fields", *columns]
        # The copy takes the place of any that is installed.
        rows = run(command, env={"HOME": home, "WIRESHARK_PLUGIN_DIR": home}).splitlines()
    return [{k: v for k, v in zip(fields, row.split("\t"), strict=True) if v} for row in rows]


def _expected(frame: Frame) -> dict[str, object]:
    packet = decode(frame.body)
    values = vars(packet) | {"mcrc_ok": frame.intact if frame.has_mcrc else None}
    if isinstance(packet, Data):
        if header := packet.reth or packet.atomic:
            values |= header._asdict()
        values["immediate"] = packet.word if packet.opcode in IMMEDIATES else None
        values["invalidate"] = packet.word if packet.opcode == Op.SEND_INVALIDATE else None
    if isinstance(packet, Unreliable):
        values |= {"type": UNRELIABLE_TYPE, "uc.flags": packet.flags, "uc.message": packet.message}
        values["immediate"] = packet.word if packet.flags & UnreliableFlag.IMMEDIATE else None
        values["invalidate"] = packet.word if packet.flags & UnreliableFlag.INVALIDATE else None
    payload = packet.payload
    if isinstance(packet, Echo) and (greeting := packet.greeting):
        values |= {f"greeting.{name}": value for name, value in greeting._asdict().items()}
        payload = b""
    sets = {name: {values[name]} for name in NUMBERS if values.get(name) is not None}
    if isinstance(packet, Ack):
        return {k: v for k, v in (sets | _vectors(packet)).items() if v}
    return sets | ({"payload": payload.hex()} if payload else {})


def _vectors(ack: Ack) -> dict[str, set[int]]:
    return {"selected": ack.selected, "refused": ack.refused}


def _number(text: str) -> int:
    return int({"True": "1", "False": "0"}.get(text, text), 0)


def compare(capture: Path) -> int:
    """Both must agree on every field of every packet. Returns the number of packets."""
    frames = list(read_pcap(capture))
    rows = dissect(capture, [f"metaroce.{name}" for name in (*NUMBERS, "payload")])
    for (number, frame), row in zip(frames, rows, strict=True):
        shown = {name.removeprefix("metaroce."): text for name, text in row.items()}
        found = {
            k: v if k == "payload" else set(map(_number, v.split(","))) for k, v in shown.items()
        }
        expected = _expected(frame)
        if "status" in expected:
            found.pop("payload", None)
        assert found == expected, f"frame {number}: tshark shows {found}, not {expected}"
    return len(frames)
