# SPDX-License-Identifier: GPL-2.0
#
#   make -C examples/cc [O=DIR]
#
# Compiles each NAME.bpf.c here into DIR/NAME.bpf.o. It needs clang.

CLANG ?= clang
# The header is the tree's, or else the installed one.
header := $(wildcard ../../uapi/rdma/metaroce-cc.h)

# A relative DIR starts where make was run.
ifdef O
out := $(abspath $(if $(filter /%,$(O)),,$(PWD)/)$(O))
else
out := $(if $(header),../../build/cc,.)
endif

# The kernel needs the BTF that -g makes, and the simulator has the instructions of v3.
flags := --target=bpf -mcpu=v3 -O2 -g -Wall -Wextra $(if $(header),-I../../uapi) \
	-idirafter /usr/include/$(shell uname -m)-linux-gnu
objects := $(patsubst %.c,$(out)/%.o,$(wildcard *.bpf.c))

.PHONY: all clean

all: $(objects)

$(out)/%.bpf.o: %.bpf.c $(header) $(wildcard *.h)
	@mkdir -p $(@D)
	$(CLANG) $(flags) $(BPF_CFLAGS) -c $< -o $@

clean:
	rm -f $(objects)
