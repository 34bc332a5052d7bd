# Tools are run at pinned versions and stay out of go.mod, so importers do not inherit them.
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
BUF           ?= go run github.com/bufbuild/buf/cmd/buf@v1.75.0

.PHONY: all build test lint format generate current

all: build test lint

build: ## Compile and vet everything
	go build ./...
	go vet ./...

test: ## Run every test under the race detector
	go test -race ./...

lint: ## Lint code and tests, the import directions included
	$(GOLANGCI_LINT) run

format:
	$(GOLANGCI_LINT) fmt

generate: ## Regenerate allocationpb from its proto file
	$(BUF) generate

current: generate ## Fail if generated code or go.mod is out of date
	git diff --exit-code -- '*.pb.go'
	go mod tidy -diff
