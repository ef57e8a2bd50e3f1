# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := operations.py lifetime.py management.py
TEST_PROGS_LONG := bulk.py
TEST_GEN_FILES := $(basename $(wildcard verbs_*.c))
COMMON_SRCS := harness.c end.c work.c

LDLIBS += -lmetaroce

include ../lib.mk
