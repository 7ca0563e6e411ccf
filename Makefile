# Every target installs what it needs into CACHE, which all clones share. Nothing is written elsewhere, apart from
# dist/ and `make install`.
CACHE := $(abspath $(or $(WASMFLEET_CACHE),$(or $(XDG_CACHE_HOME),$(HOME)/.cache)/wasmfleet))
TOOLS := $(CACHE)/tools
WASM := wasm32-unknown-unknown
RUST := rust=1.96.0 rust-std-$(WASM)=1.96.0
LINTERS := ruff=0.16.9 mypy=2.3.0 shellcheck=0.11.0
TEST_TOOLS := go-nocgo=1.26.3 kubernetes-helm=4.2.0 oras=1.2.3 cosign=3.0.4 crane=0.21.6

BUILTINS := member-cluster internal-member-cluster work-propagation work-applier multi-cluster-service service-cluster \
	fleet-admission example-policies fleet-membership fleet-placement fleet-scheduler fleet-rollout fleet-work-generator \
	fleet-agent fleet-applier simulated-node
GUESTS := $(BUILTINS) rust-controller puppet rogue conformance faulty

# The first of these that is on the PATH and can be written.
BINDIR ?= $(if $(PREFIX),$(PREFIX)/bin,$(or $(firstword $(foreach dir,$(HOME)/.local/bin $(HOME)/bin /usr/local/bin,\
	$(if $(findstring :$(dir):,:$(USER_PATH):),$(shell test -w '$(dir)' && echo '$(dir)')))),$(HOME)/.local/bin))

USER_PATH := $(PATH)
export PATH := $(TOOLS)/rust/bin:$(TOOLS)/control-plane/bin:$(TOOLS)/test-tools/bin:$(PATH)
export GOCACHE := $(CACHE)/go-build
unexport GOROOT
export WASMFLEET_CACHE := $(CACHE)
export CARGO_TARGET_DIR := $(CACHE)/target
export WASMFLEET_GUESTS := $(CARGO_TARGET_DIR)/$(WASM)/guest
export WASMFLEET_BUILTINS := $(BUILTINS)
CARGO := $(TOOLS)/rust/bin/cargo
# Panic messages name source files, whose paths would tell of the builder's machine and its registry.
REMAP_PATHS = $(shell printf '"--remap-path-prefix=%s=crates",' "$${CARGO_HOME:-$$HOME/.cargo}"/registry/src/*)
BUILD_GUESTS = $(CARGO) build --locked --profile guest --target $(WASM) --config 'target.$(WASM).rustflags=[$(REMAP_PATHS)]'
# Most end-to-end tests wait for a server, so more of them than there are cores run well together.
TEST_THREADS ?= 12
# The slow tests are marked `#[ignore]`. They run in test-all, and when ONLY names them.
SLOW := $(if $(ONLY),--include-ignored)

.PHONY: demo test test-all lint fmt unit e2e build guests builtins crates dist languages install shell rust control-plane linters test-tools
.NOTPARALLEL:

demo:
	@echo '== Step 1 of 4: install Rust and the Kubernetes control plane'
	@$(MAKE) --no-print-directory crates control-plane
	@echo '== Step 2 of 4: build the controllers as WebAssembly'
	@$(MAKE) --no-print-directory guests GUESTS='$(BUILTINS) puppet'
	@echo '== Step 3 of 4: build the host, which takes longest'
	$(CARGO) build --locked --profile demo -p wasmfleet
	@echo '== Step 4 of 4: run a local fleet'
	@python3 scripts/demo.py $(CARGO_TARGET_DIR)/demo/wasmfleet $(WASMFLEET_GUESTS)

test: lint unit e2e

test-all: SLOW := --include-ignored
test-all: test

lint: guests linters test-tools lint-go lint-python lint-js
	$(CARGO) fmt --all --check
	$(CARGO) clippy --locked --workspace --all-targets -- --deny warnings
	$(TOOLS)/linters/bin/ruff format --no-cache --check scripts
	$(TOOLS)/linters/bin/ruff check --no-cache scripts
	$(TOOLS)/linters/bin/mypy --strict --cache-dir $(CACHE)/mypy scripts
	$(TOOLS)/linters/bin/shellcheck .ci/run tests/e2e/engine/certificates/generate.sh
	! gofmt -l tests | grep .
	go vet tests/upstream-hashes/main.go

fmt: rust linters
	$(CARGO) fmt --all
	$(TOOLS)/linters/bin/ruff format --no-cache scripts

# Always the whole workspace with its tests: cargo would build the dependencies again for any other set of features.
unit: build unit-go unit-python unit-js
	$(CARGO) test --locked --workspace --lib --bins -- $(ONLY)
	$(CARGO) test --locked --quiet --workspace --doc -- $(ONLY)

# The API servers take half of the CPU time, and need less when they collect garbage less often.
e2e: build control-plane test-tools
	GOGC=250 $(CARGO) test --locked --workspace --test e2e -- --test-threads $(TEST_THREADS) $(SLOW) $(addprefix --skip=,$(SKIP)) $(ONLY)

build: guests
	$(CARGO) build --locked --workspace --all-targets

guests: crates
	$(BUILD_GUESTS) $(addprefix -p ,$(GUESTS))

builtins: crates
	$(BUILD_GUESTS) $(addprefix -p ,$(BUILTINS))

# REMAP_PATHS needs the folders that this makes.
crates: rust
	@$(CARGO) fetch --locked --quiet --target $(WASM)

dist: builtins
	$(CARGO) build --locked --release -p wasmfleet
	mkdir -p dist
	install -m 755 $(CARGO_TARGET_DIR)/release/wasmfleet dist/wasmfleet
	tar -czf dist/wasmfleet-$$(uname -s | tr A-Z a-z)-$$(uname -m).tar.gz LICENSE NOTICE -C dist wasmfleet

languages: dist control-plane test-tools
	python3 scripts/measure_languages.py dist/wasmfleet

install: dist
	install -d '$(BINDIR)'
	install -m 755 dist/wasmfleet '$(BINDIR)/wasmfleet'
	@case ':$(USER_PATH):' in *':$(BINDIR):'*) ;; *) echo 'Add $(BINDIR) to your PATH.' ;; esac

# A shell in which cargo and kubectl work as they do here.
shell: guests control-plane test-tools
	@$${SHELL:-sh}

# cargo goes by modification times, so it could take another clone's output for this one's.
rust:
	@python3 scripts/install_tools.py $(TOOLS)/rust $(RUST)
	@if [ "$$(cat $(CACHE)/last-clone 2>/dev/null)" != '$(CURDIR)' ]; then \
		find host guests tests -name '*.rs' -exec touch {} + && echo '$(CURDIR)' > $(CACHE)/last-clone; fi

control-plane:
	@python3 scripts/install_tools.py $(TOOLS)/control-plane $$(cat host/local/control-plane.txt)

linters:
	@python3 scripts/install_tools.py $(TOOLS)/linters $(LINTERS)

test-tools:
	@python3 scripts/install_tools.py $(TOOLS)/test-tools $(TEST_TOOLS)

include make/*.mk
