# Recipes use bash, and stop at the first failure, in pipes too.
SHELL := bash
.SHELLFLAGS := -eu -o pipefail -c
.DEFAULT_GOAL := help

# Extra flags for go test, such as TESTFLAGS='-count=20'.
TESTFLAGS ?=
FUZZTIME ?= 1m
SEEDS ?= 1000
# The context of KUBECONFIG that test-e2e may use. It has no default.
E2E_CONTEXT ?=
# The command that gives an image archive to the cluster's nodes.
export LOAD_IMAGE ?= kind load image-archive
MODULES := $(patsubst %/go.mod,%,$(shell find bench examples -name go.mod))
# This one takes minutes to compile, which only test-cert-manager does.
CERT_MANAGER := bench/peers/certmanager/cmd
NESTED := $(filter-out $(CERT_MANAGER),$(MODULES))

# Compiling Kubernetes takes minutes for each set of versions and flags, so the
# checks share two builds: go.mod's and hack/with-newest.sh's, both with -race.
RACE := GOFLAGS="$$(go env GOFLAGS) -race"

.PHONY: help
help: ## List the targets
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "  %-18s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

.PHONY: demo
demo: ## Rotate a webhook server's files under load; needs no cluster
	go run ./examples/demo

.PHONY: demo-cluster
demo-cluster: ## Rotate a CA under load, with a local API server and three replicas
	hack/envtest.sh >/dev/null
	go run ./examples/demo-cluster

.PHONY: test
test: ## Run the tests under the race detector
	hack/test.sh $(TESTFLAGS) ./...

# KUBEBUILDER_ASSETS leads nowhere, so that no test starts an API server unnoticed.
# The packages that would skip everything are not even linked.
.PHONY: test-quick
test-quick: ## Run those that need no API server, with fewer seeds
	CI= KUBEBUILDER_ASSETS=/dev/null LIVECERT_SIMULATION_SEEDS=2 go test -race -vet=off -short -p 8 $(TESTFLAGS) \
		$$(go list ./... | grep -vE '/(bench|test)(/|$$)') ./test/examples

# Only a package that is built on one of these can behave differently there. The
# rotation protocol merely shares types with the code that calls the API server.
VERSIONED := k8s.io/client-go|prometheus/client_golang|fsnotify
.PHONY: test-newest
test-newest: ## Repeat those that could differ, on the newest supported dependencies
	packages="$$(go list -test -f '{{.ImportPath}} {{.Deps}}' ./... | grep -E '$(VERSIONED)' | sed -n 's/^\([^ ]*\)\.test .*/\1/p' | grep -v "^$$(go list -m)/internal/rotation")"; \
	hack/with-newest.sh hack/test.sh $(TESTFLAGS) $$packages

.PHONY: test-nested
test-nested: ## Run the tests of the nested modules: the real peers, and gRPC
	hack/with-newest.sh hack/test.sh $(TESTFLAGS) $(NESTED:%=./%/...)

.PHONY: test-cert-manager
test-cert-manager: ## Renew under load behind the real cert-manager; takes minutes
	hack/with-newest.sh go build -race -o .cache/cert-manager ./$(CERT_MANAGER)
	source="$$(hack/with-newest.sh go list -m -f '{{.Dir}}' github.com/cert-manager/cert-manager)"; \
	LIVECERT_CERT_MANAGER="$(CURDIR)/.cache/cert-manager" LIVECERT_CERT_MANAGER_CRDS="$$source/deploy/crds" \
		hack/with-newest.sh hack/test.sh -count=1 -v $(TESTFLAGS) ./bench/peers/certmanager

.PHONY: test-helm
test-helm: ## Follow the manual with the real Helm 3 and 4
	helm3="$$(hack/tool.sh helm3)"; helm4="$$(hack/tool.sh helm4)"; \
	LIVECERT_HELM3="$$helm3" LIVECERT_HELM4="$$helm4" hack/test.sh $(TESTFLAGS) ./test/helm

.PHONY: test-kubebuilder
test-kubebuilder: ## Follow docs/kubebuilder.md on a project made by the real kubebuilder
	for tool in kubebuilder controller-gen kustomize; do path="$$(hack/tool.sh $$tool)"; PATH="$${path%/*}:$$PATH"; done; \
	LIVECERT_KUBEBUILDER=true hack/with-newest.sh hack/test.sh $(TESTFLAGS) ./test/kubebuilder

# The scenarios mostly wait for the kubelet, so they all run at once.
.PHONY: test-e2e
test-e2e: ## Count failed admissions in real pods, on the cluster of E2E_CONTEXT
	$(if $(E2E_CONTEXT),,$(error This installs fail-closed webhooks, so name the cluster: make test-e2e E2E_CONTEXT=kind-kind))
	go test -race -vet=off -count=1 -timeout 30m -parallel 16 -v $(TESTFLAGS) ./test/e2e -context '$(E2E_CONTEXT)'

.PHONY: load-example
load-example: ## Build the image of examples/operator without Docker, and load it with LOAD_IMAGE
	go run ./hack/loadexample

.PHONY: build
build: ## Compile everything as the tests need it
	go build -race ./...

.PHONY: build-newest
build-newest: ## Compile everything, the nested modules too, on the newest dependencies
	hack/with-newest.sh go build -race ./... $(NESTED:%=./%/...)

.PHONY: lint
lint: ## Run go vet and golangci-lint on every module, tests included
	linter="$$(hack/tool.sh golangci-lint)"; export $(RACE); \
	go vet ./...; \
	"$$linter" run ./...; \
	hack/with-newest.sh go vet $(NESTED:%=./%/...); \
	hack/with-newest.sh "$$linter" run $(NESTED:%=./%/...)

.PHONY: check-tidy
check-tidy: ## Fail if go mod tidy would change anything
	for module in . $(MODULES); do go -C "$$module" mod tidy -diff; done

# Nothing runs this code, so it need not be optimised.
UNOPTIMISED := -gcflags='all=-N -l -dwarf=false'
.PHONY: check-cross
check-cross: ## Build and vet for macOS and Windows
	for platform in darwin/arm64 windows/amd64; do \
		export GOOS="$${platform%/*}" GOARCH="$${platform#*/}"; \
		go build $(UNOPTIMISED) -ldflags=-w ./...; \
		go vet $(UNOPTIMISED) ./...; \
	done

.PHONY: check-api
check-api: ## Fail if a name in the released manual has changed with no upgrade step
	$(RACE) hack/api.sh

.PHONY: check-alerts
check-alerts: ## Check and test the alert rules with promtool
	promtool="$$(hack/tool.sh promtool)"; \
	"$$promtool" check rules examples/alerts.yaml; \
	"$$promtool" test rules examples/alerts_test.yaml

.PHONY: check-install
check-install: ## Install the last commit into a scratch module, by git and by zip, and use it
	$(RACE) hack/check-install.sh

.PHONY: fuzz
fuzz: ## Fuzz the readers of certificates and CRLs, for FUZZTIME each
	for target in FuzzRead FuzzReadTrust; do \
		go test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 1x ./internal/pki/pemread; \
	done

.PHONY: soak
soak: ## Reload 10,000 times under load and faults, and wait out a deleted Secret
	LIVECERT_SOAK_RELOADS=10000 go test -race -count=1 -timeout 30m -run '^TestSoak$$' -v ./provider/file
	LIVECERT_SLOW=true hack/test.sh -count=1 -run 'AfterThreeMinutes$$' -v ./test/secret

.PHONY: simulate
simulate: ## Simulate the rotator and Inject with SEEDS random schedules
	LIVECERT_SIMULATION_SEEDS=$(SEEDS) go test -count=1 -timeout 0 -run '^TestSimulation' -v ./internal/rotation ./cabundle/... | \
		grep -vE '^=== |--- PASS: .*/seed'

.PHONY: bench
bench: ## Compare with the peers
	hack/bench.sh
