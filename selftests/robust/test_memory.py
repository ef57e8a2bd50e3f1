#!/usr/bin/env python3
# SPDX-License-Identifier: GPL-2.0
"""The count of packet blocks, which the kernel's other allocations must not disturb."""

from lib import ktap
from robust.memory import ANON, HEAD, LRU, PACKET_BLOCK, PAGE, SLAB, TAIL, count_blocks

PAGES = PACKET_BLOCK // PAGE


def compound(pages, use=0):
    return [HEAD | use] + [TAIL] * (pages - 1)


def test_blocks_count_wherever_they_are():
    assert count_blocks(compound(PAGES) * 2 + [0] * PAGES + compound(PAGES)) == 3


def test_smaller_neighbours_are_no_block():
    half, quarter = compound(PAGES // 2), compound(PAGES // 4)
    for flags in (half * 2, quarter * 4, quarter + [0] * len(quarter) + half):
        assert count_blocks(flags + [0] * PAGES) == 0


def test_larger_page_is_no_block():
    assert count_blocks(compound(2 * PAGES)) == 0


def test_other_uses_are_no_block():
    for use in (LRU, SLAB, ANON):
        assert count_blocks(compound(PAGES, use)) == 0


ktap.main(tier="host")
