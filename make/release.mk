# These compare the tree with the release, which they take from git's history.
.PHONY: check-api test-release

check-api: ## Compare the Go API of proxy, buffer and protocol with the release's
	@scripts/check-api

test-release: ## Run the released binary beside this one, as in a rolling upgrade
	@scripts/tool postgresql >/dev/null
	$(GO_TEST) -tags=release -run '^TestRelease' ./test
