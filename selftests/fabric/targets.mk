# SPDX-License-Identifier: GPL-2.0
#
#   ARGS='loss/metaroce planes'   run only these benchmarks or variants, and none in the simulator
#   ARGS='cubic/8 policer'        the same for sharing; --alone leaves out rxe and TCP

.PHONY: resilience sharing

benchmarks = mkdir -p $(out)/$@ && $(enter) --share $(out)/$@ env PYTHONPATH=$(CURDIR)/selftests \
	python3 -P -m fabric.benchmarks $@ $(out)/$@ $(ARGS)

resilience: ## measure loss, planes, dead paths and 4,000 connections; reports in build/resilience
	@$(benchmarks)
ifndef ARGS
	@$(MAKE) --no-print-directory sim-measure
endif

sharing: ## measure how queue pairs share a host and a path; reports in build/sharing
	@$(benchmarks)
