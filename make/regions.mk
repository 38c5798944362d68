.PHONY: bench-compression

bench-compression: ## Measure the bytes between two proxies against the WAL; ARGS=-help lists the options
	@scripts/tool postgresql >/dev/null
	@go run ./bench/compression $(ARGS)
