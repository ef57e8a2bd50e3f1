# SPDX-License-Identifier: GPL-2.0
#
# The top-level targets that work in the build root or the lab, and so need nothing installed.
#
#   TESTS='verbs cli/*doctor*'  run only these suites or programs
#   ARGS=...                    options for demo, bench and profile
#   METAROCE_ARCH=arm64         cross-compile, and emulate that machine

enter := selftests/lab/enter
lab := selftests/lab/run
check = selftests/run $(foreach pattern,$(TESTS),--only '$(pattern)')
SOAK_SECONDS ?= 1800

.PHONY: test lint unit selftests test-long test-debug test-install soak format deb
.PHONY: clippy-module test-arm64

test: ## run the linters, the unit tests and the quick selftests
	@$(check) lint unit quick

lint: ## run the linters; lint-NAME runs one
	@$(check) lint

lint-%:
	@$(enter) scripts/lint $*

clippy-module:
	@$(enter) scripts/lint --clippy rust/driver/metaroce.o

unit: ## run the tests that run outside the guest
	@$(check) unit

selftests: ## run the quick selftests
	@$(check) quick

test-long: ## run the selftests that `make test` leaves out
	@$(check) long

test-debug: ## run the quick selftests and the fault injection on the debug kernel
	@$(check) --kernel debug quick debug

test-arm64: ## cross-compile for arm64, and run the quick verbs selftests, or TESTS, there
	@METAROCE_ARCH=arm64 $(check) $(if $(TESTS),,--only verbs) quick

soak: ## run mixed traffic with shifting faults on the debug kernel, for SOAK_SECONDS
	@$(check) --kernel debug --soak-seconds $(SOAK_SECONDS) soak

test-install: deb ## install from the packages and from a clone on a clean Debian, and boot each
	@scripts/package/test-install $(out)/deb

format: ## format the Rust and Python sources, or only FILES
	@$(enter) scripts/lint --format $(FILES)

deb: ## build Debian packages in build/deb
	@mkdir -p $(out)/deb
	@$(enter) --share $(out)/deb scripts/package/mkdeb $(out)/deb
