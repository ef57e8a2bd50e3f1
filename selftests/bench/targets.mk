# SPDX-License-Identifier: GPL-2.0
#
# The demo and the benchmarks. ARGS=--help lists the options of each.
#
#   NETDEV=eth0 PEER=ADDRESS    `make bench` uses this host's NIC and another host, not the lab

bench := python3 -m bench
# Run in the lab with these options, and let the guest write to the products' directory.
in_lab = mkdir -p $(out) && $(lab) --share $(out) $(1) -- $(bench)

.PHONY: demo bench bench-wall bench-pair profile

demo: ## boot the lab, and compare both protocols with rxe on a path that loses packets
	@METAROCE_BUILD=module,provider $(lab) --counted -- $(bench) demo

bench: ## compare their speeds on the counted clock
ifdef NETDEV
	@$(MAKE) -s -C selftests/bench OUTPUT=$(out)/selftests/bench
	@PATH="$(out)/selftests/bench:$$PATH" PYTHONPATH=selftests \
		$(bench) speed --netdev $(NETDEV) $(PEER:%=--peer %) --repeat 3 \
		--scale 16 --json $(out)/bench-$(NETDEV).json $(ARGS)
else
	@$(call in_lab,--counted) speed --counted --json $(out)/bench.json $(ARGS)
endif

bench-wall: ## the same on two CPUs and the wall clock
	@$(call in_lab,--cpus 2) speed --repeat 3 --json $(out)/$@.json $(ARGS)

bench-pair: ## the same between two VMs
	@$(call in_lab,--pair) speed --repeat 3 --json $(out)/$@.json $(ARGS)

profile: ## show where the data path's instructions go
	@$(call in_lab,--counted) profile --scale 4 --save $(out)/profile $(ARGS)
