VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
POSTGRESQL_VERSIONS ?= 14 15 16 17 18
RACE ?= -race

# Tests against real servers mostly wait, so more run at once than there are cores.
GO_TEST = go test $(RACE) -count=1 -parallel=4 -timeout=12m $(TESTFLAGS)

TEST_TOOLS = postgresql postgresql-14 postgresql-18 versitygw etcd patroni promtool pgbackrest barman

.PHONY: build tools test test-servers test-all lint demo clean

build: ## Build the static binary bin/walproxy
	CGO_ENABLED=0 go build -trimpath -ldflags "-X main.version=$(VERSION)" -o bin/walproxy ./cmd/walproxy

# A test would fetch its tool too, but against its own time limit.
tools: ## Fetch the servers and programs that the tests need
	@set -e; for tool in $(TEST_TOOLS); do scripts/tool $$tool >/dev/null; done

test: tools ## Run every test; PGBIN chooses the PostgreSQL installation
	$(GO_TEST) ./...

test-servers: tools ## Run only the end-to-end tests
	$(GO_TEST) ./test/...

test-all: ## Run every test on each supported version of PostgreSQL
	@set -e; for version in $(POSTGRESQL_VERSIONS); do \
		echo "PostgreSQL $$version"; \
		bin=$$(scripts/tool postgresql-$$version); \
		PGBIN=$$bin $(MAKE) --no-print-directory test; \
	done

lint: ## Lint all code, tests included
	bin=$$(scripts/tool golangci-lint) && "$$bin/golangci-lint" run ./...

demo: ## Run a primary, the tap, the proxy and three standbys; KEEP=1 leaves them running
	@scripts/tool postgresql >/dev/null
	@go run ./internal/testing/demo $(if $(filter-out 0,$(KEEP)),-keep)

clean:
	rm -rf bin dist

include $(wildcard make/*.mk)
