# SPDX-License-Identifier: GPL-2.0
#
# `make help` lists the targets. Kbuild has the module's rules.

O ?= build
KERNELRELEASE_WANTED := $(or $(KVER),$(shell uname -r))
prefix ?= /usr
CARGO ?= cargo

out := $(abspath $(O))
MODULE_O ?= $(out)/module

.PHONY: all module provider cli install-module install-provider install-cli
all: module provider cli

kbuild = $(MAKE) -C $(KDIR) M=$(CURDIR) MO=$(MODULE_O) \
	KERNELRELEASE=$(file <$(KDIR)/include/config/kernel.release)
provider_make = $(MAKE) -C rdma-core-provider O=$(out)/provider prefix=$(prefix) \
	RDMA_CORE=$(or $(RDMA_CORE),$$(scripts/rdma-core-source))

module:
	+$(kbuild) modules

provider:
	+$(provider_make) all

cli:
	$(CARGO) build --release --manifest-path rust/cli/Cargo.toml --target-dir $(out)/cargo

install-module: module
	install -D -m 644 $(MODULE_O)/metaroce.ko $(DESTDIR)/metaroce.ko
	strip --strip-debug $(DESTDIR)/metaroce.ko

install-provider: provider
	+$(provider_make) install

install-cli: cli
	install -D -s $(out)/cargo/release/metaroce $(DESTDIR)$(prefix)/bin/metaroce

include selftests/lab/targets.mk
