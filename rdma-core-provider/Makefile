# SPDX-License-Identifier: GPL-2.0 OR Linux-OpenIB
#
# Builds the provider outside rdma-core. It needs libibverbs' private headers, so RDMA_CORE must
# name the unpacked source of the libibverbs that will load it. Nothing there is built or changed.
#
#   make RDMA_CORE=DIR [O=DIR] [DESTDIR=DIR] [prefix=/usr] all|install|uninstall

O ?= ../build/provider
prefix ?= /usr
libdir ?= $(prefix)/lib/$(shell $(CC) -print-multiarch)
includedir ?= $(prefix)/include
mandir ?= $(prefix)/share/man
sysconfdir ?= /etc
CFLAGS ?= -O2 -g

ifneq ($(MAKECMDGOALS),uninstall)
private_abi := $(shell sed -n 's/^set(IBVERBS_PABI_VERSION "\(.*\)")/\1/p' \
	'$(RDMA_CORE)/CMakeLists.txt' 2>/dev/null)
ifeq ($(private_abi),)
$(error RDMA_CORE='$(RDMA_CORE)' is not the source of rdma-core: scripts/rdma-core-source fetches it)
endif
endif

soname := libmetaroce.so.1
build := $(O)/rdmav$(private_abi)
staged := $(build)/include
objects := $(patsubst %.c,$(build)/%.o,$(wildcard *.c))
pages := $(wildcard man/*.[37])
installed_pages := $(foreach page,$(pages), \
	$(DESTDIR)$(mandir)/man$(subst .,,$(suffix $(page)))/$(notdir $(page)))

flags := -std=gnu11 -fPIC -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 \
	-Wall -Wextra -Wshadow -Wmissing-prototypes -Wno-unused-parameter -I../uapi \
	$(addprefix -isystem ,$(staged) $(RDMA_CORE) $(RDMA_CORE)/kernel-headers)
abi_structs = python3 $(RDMA_CORE)/buildlib/make_abi_structs.py

.PHONY: all install uninstall
.DELETE_ON_ERROR:

all: $(build)/$(soname)

# What rdma-core's own build would publish to its providers.
$(staged)/config.h: ../uapi/rdma/metaroce-abi.h Makefile
	rm -rf $(staged)
	mkdir -p $(staged)/infiniband $(staged)/kernel-abi
	cp $(RDMA_CORE)/libibverbs/*.h $(RDMA_CORE)/kernel-headers/rdma/ib_user_ioctl_verbs.h \
		$(staged)/infiniband
	$(abi_structs) $(RDMA_CORE)/kernel-headers/rdma/ib_user_verbs.h \
		$(staged)/kernel-abi/ib_user_verbs.h
	$(abi_structs) $< $(staged)/kernel-abi/metaroce-abi.h
	printf '#define %s\n' 'IBVERBS_PABI_VERSION $(private_abi)' 'HAVE_STATEMENT_EXPR 1' \
		'HAVE_TYPEOF 1' 'HAVE_BUILTIN_TYPES_COMPATIBLE_P 1' >$@

$(build)/%.o: %.c $(wildcard *.h) $(staged)/config.h
	$(CC) $(flags) $(CPPFLAGS) $(CFLAGS) -c $< -o $@

$(build)/$(soname): $(objects) libmetaroce.map
	$(CC) -shared -Wl,-soname,$(soname),--version-script=libmetaroce.map,--no-undefined \
		$(LDFLAGS) $(objects) -libverbs -lpthread -o $@

install: all $(installed_pages)
	install -D -m 644 -t $(DESTDIR)$(libdir) $(build)/$(soname)
	install -D -m 644 -t $(DESTDIR)$(includedir)/infiniband metarocedv.h
	install -d $(DESTDIR)$(libdir)/libibverbs $(DESTDIR)$(sysconfdir)/libibverbs.d
	ln -sf $(soname) $(DESTDIR)$(libdir)/libmetaroce.so
	ln -sf ../$(soname) $(DESTDIR)$(libdir)/libibverbs/libmetaroce-rdmav$(private_abi).so
	echo 'driver metaroce' >$(DESTDIR)$(sysconfdir)/libibverbs.d/metaroce.driver

$(DESTDIR)$(mandir)/man3/%: man/%
	install -D -m 644 $< $@

$(DESTDIR)$(mandir)/man7/%: man/%
	install -D -m 644 $< $@

uninstall:
	rm -f $(DESTDIR)$(libdir)/$(soname) $(DESTDIR)$(libdir)/libmetaroce.so \
		$(DESTDIR)$(libdir)/libibverbs/libmetaroce-rdmav*.so \
		$(DESTDIR)$(includedir)/infiniband/metarocedv.h \
		$(DESTDIR)$(sysconfdir)/libibverbs.d/metaroce.driver $(installed_pages)
