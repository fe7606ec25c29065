.PHONY: build test lint demo bench

# Passed to go test, as in: make test PACKAGES=./rules TESTFLAGS=-race
PACKAGES ?= ./...
TESTFLAGS ?=

build:
	CGO_ENABLED=0 go build -trimpath -o bin/postern ./cmd/postern

test:
	@scripts/install-tools test
	@scripts/test $(TESTFLAGS) $(PACKAGES)

lint:
	@scripts/install-tools lint
	PATH="$(CURDIR)/.tools/conda/bin:$$PATH" golangci-lint run --allow-parallel-runners $(PACKAGES)
	go vet $(PACKAGES)

demo: build
	go run ./test/demo bin/postern

bench: build
	go run ./test/bench bin/postern
