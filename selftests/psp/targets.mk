# SPDX-License-Identifier: GPL-2.0

.PHONY: test-psp-reference bench-psp

# The crate brings a C library that takes minutes to build, so no other target depends on this one.
test-psp-reference: ## check our PSP against the crate psp_security
	@mkdir -p $(out)
	@$(enter) --share $(out) cargo build --quiet --locked --target-dir $(out)/psp-reference \
		--manifest-path selftests/psp/reference/Cargo.toml
	@$(lab) --share $(out) -- python3 -m psp.interop $(out)/psp-reference/debug/psp-reference

bench-psp: ## compare PSP with plaintext, and with rxe over IPsec, on the counted clock
	@$(lab) --counted -- python3 -m bench.encryption $(ARGS)
