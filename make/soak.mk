DURATION ?= 20m
SEED ?= 0

.PHONY: soak

soak: ## Check commits under random kills, broken links, power loss and promotions; takes DURATION and SEED
	@scripts/tool postgresql >/dev/null
	@go run ./internal/testing/soak -duration=$(DURATION) -seed=$(SEED) $(ARGS)
