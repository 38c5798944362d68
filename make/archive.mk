.PHONY: bench-archive

bench-archive: ## Measure catch-up from S3, what archiving costs a commit, and filling a gap; BENCHFLAGS picks sections
	@scripts/tool postgresql >/dev/null
	@scripts/tool versitygw >/dev/null
	@CGO_ENABLED=0 go run ./bench/archive $(BENCHFLAGS)
