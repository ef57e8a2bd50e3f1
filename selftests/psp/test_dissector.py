#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""tshark reads a capture of PSP, and with the key what is inside."""

import shutil
import struct

from fabric.stream import transfer
from lib import TREE, ktap
from lib.host import configure
from lib.process import run
from psp.codec import Header, OpenSsl
from psp.keys import Keys, encrypted, folder
from psp.peer import tapping

LINK_RAW_IP = 101
FIELDS = ("metaroce_psp.spi", "metaroce_psp.sequence", "metaroce_psp.icv_ok", "metaroce.opcode")
FIELDS += ("metaroce.payload", "metaroce.question.spi", "_ws.expert.message")


def dissect(packets, *keys):
    """The fields of each IP packet. tshark takes no other plugin directory for root."""
    with folder() as home:
        records = (struct.pack("<4I", 0, 0, len(it), len(it)) + it for it in packets)
        start = struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 1 << 16, LINK_RAW_IP)
        (home / "pcap").write_bytes(start + b"".join(records))
        files = [home / f"{number}.key" for number in range(len(keys))]
        for file, each in zip(files, keys, strict=True):
            file.write_text(each.text)
        command = ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "tshark", "-n"]
        for script in TREE.glob("wireshark/*.lua"):
            shutil.copy(script, home)
        command += ["-o", f"metaroce_psp.key_files:{','.join(map(str, files))}"] if keys else []
        command += ["-r", home / "pcap", "-T", "fields", *(f"-e{name}" for name in FIELDS)]
        rows = run(command, env={"HOME": str(home), "WIRESHARK_PLUGIN_DIR": str(home)})
        return [row.split("\t") for row in rows.splitlines()]


def test_decrypts_with_the_key():
    with encrypted() as (net, _), tapping(net, net.a) as at_a, tapping(net, net.b) as at_b:
        keys = Keys.new(1).encrypt(*net.hosts)
        configure(net.b, cipher="aes-gcm-256")
        transfer(net, 1)
        seen = at_a.drain() + at_b.drain()
    packets = [it.whole for it in seen]
    damaged = packets[0][:-20] + bytes(20)
    *rows, last = dissect([*packets, damaged], Keys.new(1), keys)
    assert last[2:4] == ["False", ""] and "No key authenticates" in last[-1], last
    for (spi, sequence, is_ok, opcode, payload, _, remark), it in zip(rows, seen, strict=True):
        header, text = Header.of(it.data), OpenSsl(keys).open(it.data)
        assert (int(spi, 0), int(sequence), is_ok) == (header.spi, header.sequence, "True")
        assert int(opcode, 0) == text[0] and text.endswith(bytes.fromhex(payload))
        assert "mCRC" not in remark and "short" not in remark, remark
    assert sum(len(row[4]) // 2 for row in rows) >= 1 << 16 and any(row[5] for row in rows)
    assert [row[:4] for row in dissect(packets)] == [[*row[:2], "", ""] for row in rows]


ktap.main(tier="long")
