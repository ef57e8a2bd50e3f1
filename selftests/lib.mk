# SPDX-License-Identifier: GPL-2.0
#
# Included last by each suite's Makefile, which sets:
#
#   TEST_PROGS       scripts that print KTAP
#   TEST_PROGS_LONG  the same, for `make test-long` only
#   TEST_GEN_PROGS   C programs that print KTAP: NAME is built from NAME.c
#   TEST_GEN_FILES   C programs and NAME.bpf.o objects that the tests use
#   TEST_FILES       other files that the tests need
#   COMMON_SRCS      C files linked into every program of the suite

selftests := $(abspath $(dir $(lastword $(MAKEFILE_LIST))))
OUTPUT ?= $(selftests)/../build/selftests/$(notdir $(CURDIR))
multiarch := $(shell $(CC) -print-multiarch)

CFLAGS += -O2 -g -Wall -Wextra -Werror -I$(selftests)/lib -I$(selftests)/../uapi
LDLIBS += -libverbs -lrdmacm -lpthread
# The prefix of a provider that is not installed.
ifdef PROVIDER
CFLAGS += -I$(PROVIDER)/include
LDFLAGS += -L$(PROVIDER)/lib/$(multiarch)
endif

programs := $(addprefix $(OUTPUT)/,$(TEST_GEN_PROGS) $(TEST_GEN_FILES))
common := $(addprefix $(OUTPUT)/,$(COMMON_SRCS:.c=.o))
headers := $(wildcard *.h $(selftests)/lib/*.h $(selftests)/../uapi/rdma/*.h \
	$(selftests)/../rdma-core-provider/*.h)

.DEFAULT_GOAL := all
.PHONY: all install-programs list list-long
.SECONDARY:

all: $(programs)

$(OUTPUT)/%.bpf.o: %.bpf.c $(headers)
	@mkdir -p $(@D)
	clang --target=bpf -O2 -g -Wall -Wextra -Werror -I/usr/include/$(multiarch) -c $< -o $@

$(OUTPUT)/%.o: %.c $(headers)
	@mkdir -p $(@D)
	$(CC) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

$(OUTPUT)/%: $(OUTPUT)/%.o $(common)
	$(CC) $(LDFLAGS) $(filter %.o,$^) -Wl,--as-needed $(LDLIBS) -o $@

install-programs: all
	$(if $(programs),install -D -t $(DESTDIR)/usr/local/bin $(programs))

list:
	@echo $(TEST_GEN_PROGS) $(TEST_PROGS)

list-long:
	@echo $(TEST_PROGS_LONG)
