# SPDX-License-Identifier: GPL-2.0
#
#   make [O=DIR] [DESTDIR=DIR] [prefix=/usr] [CROSS_COMPILE=PREFIX] all|install|uninstall

O ?= ../../build/cli
prefix ?= /usr
CARGO ?= cargo

ifdef CROSS_COMPILE
cpu := $(firstword $(subst -, ,$(shell $(CROSS_COMPILE)gcc -dumpmachine)))
target := $(cpu)-unknown-linux-gnu
cross := --target $(target) --config 'target.$(target).linker="$(CROSS_COMPILE)gcc"'
# The program writes its own manual.
EMULATOR ?= qemu-$(cpu)
endif

root := $(DESTDIR)$(prefix)
program := $(O)$(if $(target),/$(target))/release/metaroce
manual := $(O)/manual
sources := Cargo.toml ../Cargo.toml ../Cargo.lock ../report/Cargo.toml \
	$(shell find src ../report/src ../transport/src -type f)

# FILE:PLACE, for all but the program and its pages.
data := metaroce.service:lib/systemd/system/metaroce.service \
	metaroce.toml:share/doc/metaroce/examples/metaroce.toml \
	$(manual)/metaroce.bash:share/bash-completion/completions/metaroce \
	$(manual)/metaroce.fish:share/fish/vendor_completions.d/metaroce.fish \
	$(manual)/_metaroce:share/zsh/vendor-completions/_metaroce

.PHONY: all install uninstall

all: $(manual)/metaroce.1

# Once it is built, `sudo make install` needs no cargo, which root may lack. Nothing in the command
# is worth the time that more optimising takes.
$(program): $(sources)
	CARGO_PROFILE_RELEASE_OPT_LEVEL=1 CARGO_PROFILE_RELEASE_STRIP=true \
		$(CARGO) build --quiet --locked --release --target-dir $(O) $(cross)
	touch $@

$(manual)/metaroce.1: $(program)
	rm -rf $(manual)
	$(EMULATOR) $(program) manual $(manual)

install: all
	install -D -t $(root)/bin $(program)
	install -D -m 644 -t $(root)/share/man/man1 $(manual)/*.1
	$(foreach pair,$(data),install -D -m 644 $(subst :, $(root)/,$(pair)) &&) true

uninstall:
	rm -f $(root)/bin/metaroce $(root)/share/man/man1/metaroce.1 $(root)/share/man/man1/metaroce-*.1 \
		$(foreach pair,$(data),$(root)/$(lastword $(subst :, ,$(pair))))
