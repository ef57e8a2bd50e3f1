# SPDX-License-Identifier: GPL-2.0

.PHONY: picture

picture: ## remake Documentation/spine-failure.svg, which the README shows
	@$(MAKE) --no-print-directory experiment O='$(out)' ON=sim ARGS= \
		SCENARIO=examples/scenarios/spine-failure.toml
	cp '$(out)/experiments/spine-failure/goodput.svg' Documentation/spine-failure.svg
