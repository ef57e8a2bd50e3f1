#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The example of the direct verbs builds as its comment says, and prints what the manual says."""

import tempfile
from pathlib import Path

from lib import TREE, fabric, ktap, process


def test_direct_verbs() -> None:
    source = TREE / "examples/direct_verbs.c"
    with tempfile.TemporaryDirectory() as directory, fabric.direct() as net:
        program = Path(directory, "example")
        process.run(f"cc -Wall -Wextra -Werror {source} -lmetaroce -libverbs -o {program}")
        output = net.a.run([program, net.a.device, net.a.gid_index()])
    assert output == "tag 1: the peer has read buffer 42\nread on tag 1\nsent on tag 0\n", output


ktap.main(tier="long")
