# These compare the tree with the release, which they take from git's history.
.PHONY: check-api

check-api: ## Compare the Go API of proxy, buffer and protocol with the release's
	@scripts/check-api
