# Recipes use bash, and stop at the first failure, in pipes too.
SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help

# Extra flags for go test, such as TESTFLAGS='-count=20'.
TESTFLAGS ?=
FUZZTIME ?= 1m
SEEDS ?= 1000
MODULES := . bench/peers

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "  %-14s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: demo
demo: ## Rotate a webhook server's files under load; needs no cluster
	go run ./examples/demo

.PHONY: demo-cluster
demo-cluster: ## Rotate a CA under load, with a local API server and three replicas
	hack/envtest.sh >/dev/null
	go run ./examples/demo-cluster

.PHONY: test
test: ## Run every test under the race detector
	hack/test.sh $(TESTFLAGS) ./...

.PHONY: test-newest
test-newest: ## Run them on the newest supported controller-runtime and k8s.io
	hack/with-newest.sh hack/test.sh $(TESTFLAGS) ./...

.PHONY: test-peers
test-peers: ## Run the tests against the real cert-controller
	cd bench/peers && ../../hack/test.sh $(TESTFLAGS) ./...

.PHONY: lint
lint: ## Run go vet and golangci-lint, on tests too
	linter="$$(hack/tool.sh golangci-lint)"; \
	for module in $(MODULES); do (cd "$$module" && go vet ./... && "$$linter" run --config "$(CURDIR)/.golangci.yml" ./...); done

.PHONY: check-tidy
check-tidy: ## Fail if go mod tidy would change anything
	for module in $(MODULES); do (cd "$$module" && go mod tidy -diff); done

.PHONY: check-cross
check-cross: ## Build and vet for macOS and Windows
	GOOS=darwin GOARCH=arm64 go vet ./...
	GOOS=windows GOARCH=amd64 go vet ./...
	GOOS=darwin GOARCH=arm64 go build ./...
	GOOS=windows GOARCH=amd64 go build ./...

.PHONY: check-api
check-api: ## Fail if the API has changed incompatibly since it was recorded
	hack/api.sh check

.PHONY: record-api
record-api: ## Record the API, after an addition
	hack/api.sh record

.PHONY: check-install
check-install: ## Install the last commit into a scratch module, by git and by zip, and use it
	hack/check-install.sh

.PHONY: fuzz
fuzz: ## Fuzz the certificate reader for FUZZTIME
	go test -run '^$$' -fuzz FuzzRead -fuzztime $(FUZZTIME) -fuzzminimizetime 1x ./internal/pemread

.PHONY: soak
soak: ## Reload 10,000 times under handshake load and faults
	LIVECERT_SOAK_RELOADS=10000 go test -race -count=1 -timeout 30m -run '^TestSoak$$' -v ./provider/file

.PHONY: simulate
simulate: ## Simulate the rotation protocol with SEEDS random schedules
	LIVECERT_SIMULATION_SEEDS=$(SEEDS) go test -count=1 -timeout 0 -run '^TestSimulation$$' -v ./rotator/internal/protocol | \
		grep -vE '^=== |--- PASS: .*/seed'

.PHONY: bench
bench: ## Compare with the peers
	hack/bench.sh
