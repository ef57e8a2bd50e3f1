# SPDX-License-Identifier: GPL-2.0
#
# The simulator's long runs. `make unit` has the short ones.
#
#   SEEDS=N          how many trials sim-trials runs
#   ARGS=...         the experiments and settings for sim-measure, or the seed for sim-replay
#   FUZZ_SECONDS=N   how long the fuzzer runs

SEEDS ?= 100000
FUZZ_SECONDS ?= 1800
sim = $(enter) cargo run --quiet --locked --release --manifest-path rust/sim/Cargo.toml --

.PHONY: sim-trials sim-replay sim-measure sim-mutants fuzz

sim-trials: ## run the transport through SEEDS random workloads and faults
	@$(sim) trials $(SEEDS)

sim-replay: ## print every event of the trial whose seed is ARGS
	@$(sim) replay $(ARGS)

sim-measure: ## reproduce the simulated figures
	@$(sim) measure $(ARGS)

sim-mutants: ## break the transport in deliberate ways, and count what the trials catch
	@$(enter) rust/sim/mutants.py

fuzz: ## feed altered packets to live connections for FUZZ_SECONDS; needs cargo-fuzz on this host
	cd rust/transport && $(CARGO) fuzz run --sanitizer none --debug-assertions connection -- \
		-max_total_time=$(FUZZ_SECONDS) -max_len=4096 -len_control=0 -timeout=60
