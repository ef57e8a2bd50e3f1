# SPDX-License-Identifier: GPL-2.0

CPPFLAGS += $(shell pkgconf --cflags ompi-c)
LDLIBS += $(shell pkgconf --libs ompi-c)

include ../lib.mk
