# SPDX-License-Identifier: GPL-2.0
#
#   ARGS='loss/metaroce planes'   make only these measurements, and none in the simulator
#   ARGS='cubic/8 policer'        for sharing: only these rows; --alone leaves out rxe and TCP

.PHONY: resilience sharing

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

# The counted clock has one CPU, and the row xps needs two.
sharing_rows := $(filter-out --%,$(ARGS))
sharing_run := python3 -m fabric.sharing $(filter --%,$(ARGS))

sharing: ## measure how queue pairs share a host and a path, with each other and with TCP
ifneq ($(sharing_rows),xps)
	@$(lab) --counted --memory 6 -- $(sharing_run) $(sharing_rows)
endif
ifneq ($(filter xps,$(or $(sharing_rows),xps)),)
	@$(lab) --cpus 2 -- $(sharing_run) xps
endif
