# SPDX-License-Identifier: GPL-2.0
#
# Builds and installs metaroce on this host. Kbuild has the module's rules, and the targets.mk files
# have those that work in the lab. `make help` lists them all.
#
#   KVER=RELEASE    build for an installed kernel other than the running one
#   KDIR=DIR        build against a kernel tree that has Rust enabled and built
#   RDMA_CORE=DIR   the source of the installed libibverbs; by default apt fetches it
#   O=DIR           where the products go
#   DESTDIR=DIR     install below DIR
#   ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu-
#                   cross-compile

O ?= build
prefix ?= /usr
CARGO ?= cargo

out := $(abspath $(O))
# To Kbuild, O on a command line names the kernel's own build tree.
MAKEOVERRIDES := $(filter-out O=% O:=%,$(MAKEOVERRIDES))
ifdef CROSS_COMPILE
CC := $(CROSS_COMPILE)gcc
endif
ifdef KDIR
override KDIR := $(abspath $(KDIR))
KVER := $(file <$(KDIR)/include/config/kernel.release)
RUSTC ?= rustc
else
KVER ?= $(shell uname -r)
# The distribution built its kernel with its own compiler, which rustup's may hide.
RUSTC ?= $(firstword $(wildcard /usr/bin/rustc) rustc)
endif
MODULE_O ?= $(out)/$(KVER)/module
override MODULE_O := $(abspath $(MODULE_O))

# Downloads stay with the products, where `sudo make install` finds them again.
cached := METAROCE_CACHE=$(or $(METAROCE_CACHE),$(out))
provider_make = $(MAKE) -C rdma-core-provider O=$(out)/provider prefix=$(prefix) CC='$(CC)'
cli_make = $(MAKE) -C rust/cli O=$(out)/cli prefix=$(prefix) CARGO=$(CARGO)
with_rdma_core = source=$(or $(RDMA_CORE),$$($(cached) scripts/rdma-core-source)) && \
	$(provider_make) RDMA_CORE="$$(realpath "$$source")"
kbuild = $(cached) RUSTC=$(RUSTC) scripts/kbuild '$(KVER)' '$(KDIR)' $(out)/$(KVER)/kernel \
	M=$(CURDIR) MO=$(MODULE_O)

installed_module := $(DESTDIR)/usr/lib/modules/$(KVER)/updates/metaroce.ko
dissectors := $(wildcard wireshark/*.lua)
plugins = $(DESTDIR)$(prefix)/lib/$(shell $(CC) -print-multiarch)/wireshark/plugins
cc_header := $(DESTDIR)$(prefix)/include/rdma/metaroce-cc.h
cc_examples := $(DESTDIR)$(prefix)/share/doc/metaroce/examples/cc

.PHONY: all module provider cli clean help
.PHONY: install install-module install-provider install-cli install-dissector
.PHONY: install-examples uninstall

all: module provider cli ## build the module, the provider and the metaroce command for this host

module:
	+@$(kbuild) modules

provider:
	+@$(with_rdma_core) all

cli:
	+@$(cli_make) all

install: install-module install-provider install-cli install-dissector install-examples ## install them
ifndef DESTDIR
	depmod $(KVER)
	ldconfig
	@scripts/check-signing $(installed_module)
endif

install-module: module
	install -D -m 644 $(MODULE_O)/metaroce.ko $(installed_module)
	$(CROSS_COMPILE)strip --strip-debug $(installed_module)

install-provider: provider
	+@$(with_rdma_core) install

install-cli: cli
	+@$(cli_make) install

install-dissector:
	install -D -m 644 -t $(plugins) $(dissectors)

install-examples:
	install -D -m 644 uapi/rdma/metaroce-cc.h $(cc_header)
	install -D -m 644 -t $(cc_examples) examples/cc/Makefile examples/cc/*.bpf.c

uninstall: ## remove what `make install` installed
	rm -rf $(cc_examples)
	rm -f $(installed_module) $(cc_header) $(dissectors:wireshark/%=$(plugins)/%)
	+@$(provider_make) uninstall
	+@$(cli_make) uninstall
ifndef DESTDIR
	depmod $(KVER)
	ldconfig
endif

clean: ## remove the products; the lab's cache stays
	rm -rf $(out) rust/target

help: ## list the targets
	@sed -n 's/^\([a-z-]*\):.*## /\1:/p' $(MAKEFILE_LIST) | \
		while IFS=: read -r target text; do printf '  %-14s %s\n' "$$target" "$$text"; done

lab_targets := $(wildcard selftests/lab/targets.mk)
include $(lab_targets) $(filter-out $(lab_targets),$(wildcard selftests/*/targets.mk rust/*/targets.mk))
