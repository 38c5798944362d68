.PHONY: bench-prefetch

bench-prefetch: ## Measure cold replay with and without prefetch, also on 14; BENCHFLAGS picks sections
	@scripts/tool postgresql >/dev/null
	@CGO_ENABLED=0 go run ./bench/prefetch $(BENCHFLAGS)
	@$(if $(BENCHFLAGS),true,bin=$$(scripts/tool postgresql-14) && PGBIN=$$bin CGO_ENABLED=0 go run ./bench/prefetch backlog)
