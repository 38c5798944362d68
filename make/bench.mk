.PHONY: bench bench-relay bench-tricks

bench: ## Run every benchmark, one after another
	@set -e; for name in $(notdir $(wildcard bench/*)); do $(MAKE) --no-print-directory bench-$$name; done

bench-relay: ## Measure commits and fan-out beside PostgreSQL; BENCHFLAGS picks sections
	@scripts/tool postgresql >/dev/null
	@CGO_ENABLED=0 go run ./bench/relay $(BENCHFLAGS)
	@$(if $(BENCHFLAGS),true,bin=$$(scripts/tool postgresql-16) && PGBIN=$$bin CGO_ENABLED=0 go run ./bench/relay directio)

bench-tricks: ## Measure what the commit path's low-level choices are worth; BENCHFLAGS picks sections
	@scripts/tool postgresql >/dev/null
	@CGO_ENABLED=0 go run ./bench/tricks $(BENCHFLAGS)
