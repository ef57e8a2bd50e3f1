# SPDX-License-Identifier: GPL-2.0

TEST_PROGS_HOST := test_reports.py
TEST_PROGS_COUNTED := test_commands.py

include ../lib.mk
