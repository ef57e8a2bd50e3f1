# SPDX-License-Identifier: GPL-2.0

# The lab has no MPI for arm64.
ifeq ($(shell $(CROSS_COMPILE)pkgconf --exists ompi-c && echo y),y)
CPPFLAGS += $(shell $(CROSS_COMPILE)pkgconf --cflags ompi-c)
LDLIBS += -loshmem $(shell $(CROSS_COMPILE)pkgconf --libs ompi-c)
else
omitted := apps_collectives.c apps_large_message.c apps_shmem.c
endif

include ../lib.mk
