DURATION ?= 20m
HANDOVERS ?= 0
SEED ?= 0

.PHONY: soak

soak: ## Check three proxies' commits under random faults and handovers; takes DURATION or HANDOVERS, and SEED
	@scripts/tool postgresql >/dev/null
	@go run ./internal/testing/soak -duration=$(DURATION) -handovers=$(HANDOVERS) -seed=$(SEED) $(ARGS)
