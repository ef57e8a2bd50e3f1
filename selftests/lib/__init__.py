# SPDX-License-Identifier: GPL-2.0
"""What the selftests and benchmarks share: KTAP output, processes and fabrics."""

from pathlib import Path

TREE = Path(__file__).resolve().parents[2]
