# SPDX-License-Identifier: GPL-2.0
#
# The top-level targets that work in the build root or the lab, and so need nothing installed.

enter := selftests/lab/enter
lab := selftests/lab/run
series := $(or $(METAROCE_KERNEL_SERIES),7.2)
# build.py derives the same name.
lab_out = $(METAROCE_CACHE)/build/$(shell printf %s '$(CURDIR)' | sha256sum | cut -c 1-8)

in_root := clippy-abstractions clippy-module
.PHONY: $(in_root) lab-build

lab-build:
	@$(lab) --build-only

ifndef METAROCE_IN_ROOT
$(in_root):
	@$(enter) env MAKEFLAGS= make -s -j$$(nproc) $@ $(MAKEOVERRIDES)
else
clippy-abstractions: object := metaroce_abstractions.o
clippy-module: object := rust/driver/metaroce.o
clippy-abstractions clippy-module: KDIR = $(METAROCE_CACHE)/linux-$(series)/stock/build
clippy-abstractions clippy-module: MODULE_O = $(lab_out)/$(series)-stock/clippy
clippy-abstractions clippy-module:
	selftests/lab/mkkernel $(series) stock
	+$(kbuild) CLIPPY=1 KRUSTFLAGS='-Copt-level=0 -Cdebuginfo=0 $(DENY)' $(object)
endif
