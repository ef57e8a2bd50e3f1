# SPDX-License-Identifier: GPL-2.0
#
#   ARGS='loss/metaroce planes'   make only these measurements, and none in the simulator

.PHONY: resilience

resilience_out := $(out)/resilience

resilience: ## measure loss, planes, dead paths and 4,000 connections; plots in build/resilience
	@mkdir -p $(resilience_out)
	@$(lab) --counted --share $(resilience_out) -- \
		python3 -m fabric.measure $(resilience_out)/results.json $(ARGS)
	@$(enter) --share $(resilience_out) env PYTHONPATH=selftests \
		python3 -m fabric.report $(resilience_out) $(resilience_out)/results.json
ifndef ARGS
	@$(MAKE) --no-print-directory sim-measure
endif
