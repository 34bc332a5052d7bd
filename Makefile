# The newest release.
RELEASE := 38f8c7d

# Tools are run at pinned versions and stay out of go.mod, so importers do not inherit them.
APIDIFF       ?= go run golang.org/x/exp/cmd/apidiff@v0.0.0-20261211212107-2c960c75c82f
BUF           ?= go run github.com/bufbuild/buf/cmd/buf@v1.66.0
GOLANGCI_LINT ?= go run github.com/golangci/golangci-lint/v2/cmd/golangci-lint@v2.15.0
KO            ?= go run github.com/google/ko@v0.18.1

MODULE := github.com/allocrouter/allocrouter
# Go skips a folder whose name starts with a dot, and buf.yaml excludes it.
RELEASE_DIR := .tools/release-$(RELEASE)

.PHONY: all build test soak image lint format generate current compat compat-proto compat-names

all: build test lint

build: ## Compile and vet everything
	go build ./...
	go vet ./...

test: ## Run every test under the race detector
	go test -race ./...

soak: ## Run the short soak. docs/testing.md has the long one
	GOFLAGS=-race go test -tags soak -count=1 -timeout 20m -v ./internal/devtools/soak

VERSION ?= $(shell git describe --tags --always --dirty)
KO_BUILD = VERSION=$(VERSION) KO_DOCKER_REPO=$(IMAGE) $(KO) build --bare --sbom=none --image-user=65532:65532

# ko puts one program in an image, so the server's is built on top of allocctl's. Both end up on the image's PATH.
image: ## Build the image with both programs, and push it as IMAGE:VERSION
	$(if $(IMAGE),,$(error give the repository to push to, as in: make image IMAGE=registry.example.com/allocrouter))
	base=$$($(KO_BUILD) --tags=$(VERSION)-allocctl ./examples/allocctl) && \
	KO_DEFAULTBASEIMAGE=$$base $(KO_BUILD) --tags=$(VERSION) ./examples/allocator-server

lint: ## Lint code and tests, the import directions included
	$(GOLANGCI_LINT) run

format:
	$(GOLANGCI_LINT) fmt

generate: ## Regenerate allocationpb from its proto file
	$(BUF) generate

current: generate ## Fail if generated code or go.mod is out of date
	git diff --exit-code -- '*.pb.go'
	go mod tidy -diff

compat: compat-proto compat-names ## Fail if a program that follows the release's docs could break

compat-proto: $(RELEASE_DIR).tar
	$(BUF) breaking --against $<

# apidiff exits with 0 whatever it finds, and lists each internal package that it skips on standard error.
compat-names: $(RELEASE_DIR).api
	$(APIDIFF) -m -incompatible $< $(MODULE) > .tools/incompatible.txt 2> .tools/apidiff.log || { cat .tools/apidiff.log; exit 1; }
	go run ./internal/devtools/compat -release $(RELEASE_DIR) -api-changes .tools/incompatible.txt

# Each of these is renamed into place, so that a run that was cut short leaves nothing to mistake for the release.
$(RELEASE_DIR).tar:
	mkdir -p .tools
	git archive --format=tar -o $@.part $(RELEASE)
	mv $@.part $@

$(RELEASE_DIR): $(RELEASE_DIR).tar
	rm -rf $@ $@.part
	mkdir $@.part
	tar -xf $< -C $@.part
	mv $@.part $@

$(RELEASE_DIR).api: $(RELEASE_DIR)
	cd $< && $(APIDIFF) -m -w $(abspath $@).part $(MODULE)
	mv $@.part $@
