# SPDX-License-Identifier: GPL-2.0
#
# Included last by each suite's Makefile. Builds each C file of the suite into a program that the
# tests use, or NAME.bpf.c into an object. It leaves out the files in `omitted`.

selftests := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
OUTPUT ?= $(selftests)/../build/selftests/$(notdir $(CURDIR))
ifdef CROSS_COMPILE
CC := $(CROSS_COMPILE)gcc
AR := $(CROSS_COMPILE)ar
endif
multiarch := $(shell $(CC) -print-multiarch)

TEST_GEN_FILES := $(patsubst %.bpf,%.bpf.o,$(basename $(filter-out $(omitted),$(wildcard *.c))))

CFLAGS += -O2 -g -Wall -Wextra -Werror -D_GNU_SOURCE= -I$(selftests)/lib -I$(selftests)/../uapi
LDLIBS += -lmetaroce -libverbs -lrdmacm -lpthread
# The prefix of a provider that is not installed.
ifdef PROVIDER
CFLAGS += -I$(PROVIDER)/include
LDFLAGS += -L$(PROVIDER)/lib/$(multiarch)
endif

programs := $(addprefix $(OUTPUT)/,$(TEST_GEN_FILES))
harness := $(patsubst $(selftests)/%.c,$(OUTPUT)/%.o,$(wildcard $(selftests)/lib/*.c))
headers := $(wildcard $(addprefix $(selftests)/,lib/*.h ../uapi/rdma/*.h ../rdma-core-provider/*.h))
vpath lib/%.c $(selftests)

# In a kernel tree, kselftest adds run_tests. The rules that compile stay ours.
kselftest := $(abspath $(selftests)/../..)
ifneq ($(wildcard $(kselftest)/kselftest.h),)
override selfdir := $(kselftest)
OVERRIDE_TARGETS := 1
TEST_PROGS := $(wildcard test_*.py)
export SELFTEST_TIER ?= quick
export PYTHONPATH := $(selftests)
export PATH := $(OUTPUT):$(PATH)
export kselftest_override_timeout ?= 600
include $(kselftest)/lib.mk
endif

.DEFAULT_GOAL := all
.PHONY: all install-programs
.SECONDARY:

all: $(programs)

$(OUTPUT)/%.bpf.o: %.bpf.c $(headers)
	@mkdir -p $(@D)
	clang --target=bpf -O2 -g -Wall -Wextra -Werror -I$(selftests)/../uapi \
		-I/usr/include/$(multiarch) -c $< -o $@

$(OUTPUT)/%.o: %.c $(headers)
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

# From an archive, a program gets only the parts that it uses.
$(OUTPUT)/harness.a: $(harness)
	$(AR) rcs $@ $^

$(filter-out %.o,$(programs)): %: %.o $(OUTPUT)/harness.a
	$(CC) $(LDFLAGS) $^ -Wl,--as-needed $(LDLIBS) -o $@

install-programs: all
	$(if $(programs),install -D -t $(DESTDIR)/usr/local/bin $(programs))
