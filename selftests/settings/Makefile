# SPDX-License-Identifier: GPL-2.0

TEST_PROGS_HOST := test_counters.py
TEST_PROGS := test_settings.py

include ../lib.mk
