# SPDX-License-Identifier: GPL-2.0
#
# Experiments, and the simulator's long runs. `make unit` has the short ones.
#
#   SCENARIO=FILE    what experiment runs
#   ON=sim|lab       where it runs that
#   SEEDS=N          how many trials sim-trials runs
#   ARGS=...         options for experiment, scenarios and options for sim-measure, or sim-replay's seed
#   FUZZ_SECONDS=N   how long the fuzzer runs

ON ?= sim
SEEDS ?= 100000
FUZZ_SECONDS ?= 1800
sim = $(enter) cargo run --quiet --locked --release --manifest-path rust/sim/Cargo.toml --

.PHONY: experiment sim-trials sim-replay sim-measure sim-bench sim-mutants fuzz

experiment: ## run SCENARIO with ON=sim or ON=lab; the report is in build/experiments
	@rust/sim/experiment "$$SCENARIO" '$(ON)' '$(out)/experiments' $(ARGS)

sim-trials: ## run the transport through SEEDS random workloads and faults
	@$(sim) trials $(SEEDS)

sim-replay: ## print every event of the trial whose seed is ARGS
	@$(sim) replay $(ARGS)

sim-measure: ## reproduce the simulated figures
	@$(sim) measure $(ARGS)

sim-bench: ## show how the simulator's time and memory grow, up to 1,024 hosts
	@$(enter) cargo build --quiet --locked --release --manifest-path rust/sim/Cargo.toml
	@$(enter) rust/sim/bench.py rust/target/release/metaroce-sim

sim-mutants: ## break the transport in deliberate ways, and count what the trials catch
	@$(enter) rust/sim/mutants.py

fuzz: ## feed altered packets to live connections for FUZZ_SECONDS; needs cargo-fuzz on this host
	cd rust/transport && $(CARGO) fuzz run --sanitizer none --debug-assertions connection -- \
		-max_total_time=$(FUZZ_SECONDS) -max_len=4096 -len_control=0 -timeout=60
