#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The module's use of the kernel's stack, which has 16 KiB for it and for all that it calls."""

import re

from lib import ktap
from lib.process import run

LARGEST_FRAME = 3584


def test_no_function_has_a_large_frame() -> None:
    module = run("modinfo -n metaroce").strip()
    listing = run(f"objdump -dC --no-show-raw-insn {module}", timeout=300)
    frames = {
        name: int(size[1], 16)
        for name, body in re.findall(r"^\w+ <(.*)>:\n((?:.+\n)+)", listing, re.MULTILINE)
        if (size := re.search(r"sub +\$(0x\w+),%rsp", body))
    }
    assert len(frames) > 100
    assert {name: size for name, size in frames.items() if size > LARGEST_FRAME} == {}


ktap.main()
