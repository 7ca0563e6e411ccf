# See docs/reference/performance.md.
BENCH := $(CACHE)/bench
BASELINE := tests/bench/baseline
RUNS ?= 5
GUESTS += bench-edit bench-ring bench-settings rust-policy
baseline_go = cd $(BASELINE) && export CGO_ENABLED=0 &&
# With the build of this profile, in this folder.
run_bench = $(CARGO_TARGET_DIR)/$(1)/bench --host $(CARGO_TARGET_DIR)/$(1)/wasmfleet --baseline $(BENCH)/baseline \
	--guests $(WASMFLEET_GUESTS) --dir $(BENCH)/$(2) $(if $(KUBEFLEET),--kubefleet $(abspath $(KUBEFLEET)))

.PHONY: bench tiny-bench baseline lint-baseline

bench: guests baseline go-modules control-plane js-tools python-tools
	$(CARGO) build --locked --release -p wasmfleet -p bench
	$(call run_bench,release,full) --runs $(RUNS) $(ONLY)

test-all: tiny-bench
tiny-bench: build baseline go-modules control-plane js-tools python-tools
	$(call run_bench,debug,tiny) --tiny --runs 1

baseline: test-tools
	$(baseline_go) go build -ldflags='-s -w' -o $(BENCH)/baseline .

lint: lint-baseline
lint-baseline: lint-go
	$(baseline_go) go vet ./... && STATICCHECK_CACHE=$(CACHE)/staticcheck $(GO_LINTER) ./...
