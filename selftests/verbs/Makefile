# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := operations.py lifetime.py management.py
TEST_PROGS_LONG := bulk.py

include ../lib.mk
