# SPDX-License-Identifier: GPL-2.0

TEST_PROGS := quick.py
TEST_PROGS_LONG := rest.py rdma_core.py
TEST_PROGS_PAIR := two_vms.py

CPPFLAGS += $(shell pkgconf --cflags ompi-c)
LDLIBS += $(shell pkgconf --libs ompi-c)

include ../lib.mk
