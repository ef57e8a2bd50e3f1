# SPDX-License-Identifier: GPL-2.0
"""The lab: builds metaroce and runs a command with it under QEMU."""

import os
import sys
from pathlib import Path

LAB = Path(__file__).resolve().parent
TREE = LAB.parent.parent
CACHE = Path(os.environ["METAROCE_CACHE"])
# The guest's, in Debian's words. The lab itself runs on amd64.
ARCH = os.environ.get("METAROCE_ARCH", "amd64")


class LabError(Exception):
    """The run failed for a reason other than the command's exit status."""


def say(message: str) -> None:
    """Tell the user something, apart from the command's output."""
    print(f"metaroce: {message}", file=sys.stderr, flush=True)
