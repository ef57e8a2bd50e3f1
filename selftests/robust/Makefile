# SPDX-License-Identifier: GPL-2.0

TEST_PROGS_HOST := test_memory.py
TEST_PROGS := quick.py
TEST_PROGS_LONG := full.py prompt_removal.py
TEST_PROGS_DEBUG := thorough.py million_packets.py reloads.py allocation.py
TEST_PROGS_SOAK := soak.py

include ../lib.mk
