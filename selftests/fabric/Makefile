# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := quick.py
TEST_PROGS_LONG := rest.py example.py

include ../lib.mk
