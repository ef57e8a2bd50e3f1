# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := quick.py
TEST_PROGS_LONG := rest.py example.py
TEST_GEN_FILES := fabric_stream trim.bpf.o

LDLIBS += -lmetaroce

include ../lib.mk
