# SPDX-License-Identifier: GPL-2.0
#
# Kbuild rules for the module's bindings. They borrow the kernel's own bindgen settings, so that a
# type has one layout in both.

# The value of a variable in the kernel's rust/Makefile, which cannot be included.
kernel_rust_setting = $(shell sed -n '/^$(1)[[:space:]]*:=/{:a; /\\$$/{N; ba}; s/[^=]*=//; s/\\//g; p}' \
	$(srctree)/rust/Makefile)

bindgen_c_flags = $(c_flags)
ifndef CONFIG_CC_IS_CLANG
gcc_only_flags := $(call kernel_rust_setting,bindgen_skip_c_flags)
bindgen_c_flags = $(filter-out $(gcc_only_flags),$(c_flags)) -w \
	--target=$(strip $(call kernel_rust_setting,BINDGEN_TARGET_$(SRCARCH)))
endif

quiet_cmd_bindgen = BINDGEN $@
      cmd_bindgen = \
	$(BINDGEN) $< $(bindgen_flags) --rust-target 1.85 --use-core --with-derive-default \
		--ctypes-prefix ffi --no-layout-tests --no-debug '.*' \
		--enable-function-attribute-detection -o $@ \
		-- $(filter-out $(CC_FLAGS_LTO),$(bindgen_c_flags)) -fno-builtin -D__BINDGEN__ -DMODULE; \
	sed -Ei '$(bindgen_rename)' $@

bindgen_parameters := $(srctree)/rust/bindgen_parameters \
	$(wildcard $(src)/rust/abstractions/bindings/bindgen_parameters)

$(obj)/bindings_generated.rs: private bindgen_flags = \
	$(shell grep -hEv '^$(pound)|^$$' $(bindgen_parameters))
$(obj)/bindings_generated.rs: private bindgen_rename = s/pub const RUST_CONST_HELPER_/pub const /g
$(obj)/bindings_generated.rs: $(src)/rust/abstractions/bindings/bindings_helper.h FORCE
	$(call if_changed_dep,bindgen)

quiet_cmd_helpers_all = GEN     $@
      cmd_helpers_all = printf '$(pound)include "%s"\n' $(abspath $(helpers)) >$@

$(obj)/helpers_all.h: FORCE
	$(call if_changed,helpers_all)

$(obj)/helpers_generated.rs: private bindgen_flags = \
	--blocklist-type '.*' --allowlist-var '' --allowlist-function 'rust_helper_.*' --no-doc-comments
$(obj)/helpers_generated.rs: private bindgen_rename = \
	s/pub fn rust_helper_(\w*)/$(pound)[link_name = "rust_helper_\1"] pub fn \1/g
$(obj)/helpers_generated.rs: $(obj)/helpers_all.h FORCE
	$(call if_changed_dep,bindgen)

$(obj)/uapi_generated.rs: private bindgen_flags = --no-doc-comments \
	--allowlist-item '(metaroce|METAROCE)_.*' \
	--with-derive-custom-struct '.*=FromBytes,IntoBytes,Immutable,KnownLayout'
$(obj)/uapi_generated.rs: $(src)/uapi/rdma/metaroce-abi.h FORCE
	$(call if_changed_dep,bindgen)
