# SPDX-License-Identifier: GPL-2.0
#
# metaroce.ko is four crates and the C helpers. A crate sees only those that it is given here:
#
#   driver --> transport
#          --> abstractions --> bindings --> helpers

ifdef KBUILD_EXTMOD
CONFIG_RDMA_METAROCE := m
endif

obj-$(CONFIG_RDMA_METAROCE) += metaroce.o

helpers := $(sort $(wildcard $(src)/rust/abstractions/helpers/*.c))
libraries := metaroce_transport.o metaroce_bindings.o metaroce_abstractions.o
driver := rust/driver/metaroce.o

metaroce-y := $(libraries) $(driver) $(helpers:$(src)/%.c=%.o)
targets += bindings_generated.rs helpers_generated.rs uapi_generated.rs helpers_all.h
clean-files += libmetaroce_*.rmeta

ccflags-y += -I$(src)/uapi -I$(src)/rust/abstractions/helpers
# Rust is the helpers' only caller.
ccflags-y += -Wno-missing-prototypes -Wno-missing-declarations
rustflags-y += -L$(obj)
# What is marked #[inline] is the data path. By default LLVM inlines only the smallest of it, and a
# packet's headers are then copied from one function's frame to the next.
rustflags-y += -Cllvm-args=-inlinehint-threshold=2500

# Crates

RUSTFLAGS_metaroce_bindings.o := --extern ffi --extern pin_init \
	--extern zerocopy --extern zerocopy_derive
RUSTFLAGS_REMOVE_metaroce_bindings.o := -Dwarnings
RUSTFLAGS_metaroce_abstractions.o := --extern ffi --extern pin_init --extern kernel \
	--extern zerocopy --extern zerocopy_derive --extern metaroce_bindings
RUSTFLAGS_$(driver) := --extern metaroce_transport --extern metaroce_abstractions

# Unlike Kbuild's rule for a Rust object, this one also writes the metadata that dependent crates
# import, which carries the generic and inline functions.
crate_compiler = $(RUSTC_OR_CLIPPY)
quiet_cmd_crate = $(RUSTC_OR_CLIPPY_QUIET) $(quiet_modtag) $@
      cmd_crate = \
	METAROCE_OBJ=$(abspath $(obj)) OBJTREE=$(abspath $(objtree)) \
	$(crate_compiler) $(rust_flags) -Zunstable-options \
		--crate-type rlib --crate-name $(basetarget) --sysroot=/dev/null \
		-L$(objtree)/rust --out-dir $(obj) --emit=dep-info=$(depfile),obj=$@ \
		--emit=metadata=$(obj)/lib$(basetarget).rmeta $< \
	$(cmd_objtool)

define rule_crate
	$(call cmd_and_fixdep,crate)
	$(call cmd,gen_objtooldep)
endef

$(obj)/metaroce_transport.o: $(src)/rust/transport/src/lib.rs FORCE
	+$(call if_changed_rule,crate)

$(obj)/metaroce_bindings.o: private crate_compiler = $(RUSTC)
$(obj)/metaroce_bindings.o: $(src)/rust/abstractions/bindings/lib.rs \
		$(obj)/bindings_generated.rs $(obj)/helpers_generated.rs $(obj)/uapi_generated.rs FORCE
	+$(call if_changed_rule,crate)

$(obj)/metaroce_abstractions.o: $(src)/rust/abstractions/lib.rs $(obj)/metaroce_bindings.o FORCE
	+$(call if_changed_rule,crate)

$(obj)/$(driver): $(obj)/metaroce_transport.o $(obj)/metaroce_abstractions.o

include $(src)/scripts/bindgen.mk
