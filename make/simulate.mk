FIRST_SEED ?= 0
HISTORIES ?= 1000000

.PHONY: simulate simulate-group simulate-mutants

simulate: ## Simulate HISTORIES histories of the log, from FIRST_SEED on
	GOGC=800 go test -count=1 -cpu=1 -timeout=0 -v -run 'TestSimulation$$' ./buffer -sim.first=$(FIRST_SEED) -sim.count=$(HISTORIES)

simulate-group: ## Simulate HISTORIES histories of three proxies and three servers, from FIRST_SEED on
	GOGC=800 go test -count=1 -cpu=1 -timeout=0 -v -run 'TestGroup$$' ./internal/testing/groupsim -sim.first=$(FIRST_SEED) -sim.count=$(HISTORIES)

simulate-mutants: ## Take out each safety rule and expect a test to fail; MUTANTS names some
	@go run ./internal/testing/mutants $(MUTANTS)
