VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo dev)
GOBUILD = CGO_ENABLED=0 go build -ldflags '-s -w -X glovebox/internal/version.Version=$(VERSION)'
# `make tools` fills this directory.
WITH_TOOLS = PATH="$(CURDIR)/.tools/bin:$$PATH"

.PHONY: build tools generate lint lint-go lint-proto

# The agent carries no version, so an upgrade that leaves it alone keeps every template.
# The front and the gateway run under uids of their own, whatever the umask here.
build:
	$(GOBUILD) -o bin/ ./cmd/glovebox ./cmd/glovebox-front
	CGO_ENABLED=0 go build -buildvcs=false -ldflags '-s -w' -o bin/ ./cmd/glovebox-agent ./cmd/glovebox-gateway
	chmod 755 bin/glovebox-front bin/glovebox-gateway

tools:
	@.ci/tools

generate: tools
	$(WITH_TOOLS) buf generate

# The linter's cache holds absolute paths. Shared between checkouts, it reports on another's generated files.
lint-go: tools
	$(WITH_TOOLS) CGO_ENABLED=0 GOLANGCI_LINT_CACHE='$(CURDIR)/.cache/lint' golangci-lint run ./...
	CGO_ENABLED=0 go vet ./...

# Generates into an empty directory, which also shows a file whose source is gone.
lint-proto: tools
	$(WITH_TOOLS) buf lint
	@fresh=$$(mktemp -d) && trap 'rm -rf "$$fresh"' EXIT && $(WITH_TOOLS) buf generate -o "$$fresh" && \
	sums() { (cd "$$1" && find . -name '*.pb.go' -not -path './.*' -o -name '*.connect.go' -not -path './.*' | sort | xargs sha256sum); } && \
	sums "$$fresh" >"$$fresh/.sums" && sums . | diff "$$fresh/.sums" - || \
	{ echo 'The generated code is not current: run `make generate`.' >&2; exit 1; }

include console/console.mk $(wildcard packaging/*.mk test/*.mk)

# These come last, since any included file may add to them.
lint: lint-proto lint-go $(if $(shell grep -ls '^lint-python:' test/*.mk),lint-python)
test-prerequisites: $(TEST_PREREQUISITES)
