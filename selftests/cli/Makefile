# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := test_commands.py

include ../lib.mk
