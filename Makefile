.PHONY: build test lint demo bench bench-more soak endurance fuzz pgo dist dist-check

# Passed to go test, as in: make test PACKAGES=./rules TESTFLAGS=-race
PACKAGES ?= ./...
TESTFLAGS ?=

# What dist builds, as in: make dist TARGETS=linux/amd64
TARGETS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64

build:
	CGO_ENABLED=0 go build -trimpath -o bin/postern ./cmd/postern

test:
	@scripts/install-tools test
	@scripts/test $(TESTFLAGS) $(PACKAGES)

# The cache is this checkout's own: findings cached by another have paths that no exclusion matches.
lint:
	@scripts/install-tools lint
	GOFLAGS="$$(go env GOFLAGS) -pgo=off" PATH="$(CURDIR)/.tools/conda/bin:$$PATH" GOLANGCI_LINT_CACHE="$(CURDIR)/.tools/lint-cache" golangci-lint run --allow-parallel-runners $(PACKAGES)
	go vet -pgo=off $(PACKAGES)

demo: build
	go run ./test/demo bin/postern

bench: build
	go run ./test/bench bin/postern

endurance:
	go test -count=1 -v -tags endurance ./test/endurance

# Ten minutes, or a trial as in: make soak SOAK=30s
soak:
	@scripts/install-tools test
	go test -count=1 -tags soak -timeout 0 -v ./test/soak

bench-more: build
	go run ./test/bench -more -rounds 3 -duration 300ms bin/postern

fuzz:
	scripts/fuzz 5m

pgo: build
	scripts/pgo

dist:
	scripts/dist dist $(TARGETS)

dist-check:
	scripts/dist-check
	@scripts/install-tools dist
	go test -count=1 -tags apiserver -run APIServer ./test/deploy
