# See docs/contributing/parsers.md, and tests/fuzz/Cargo.toml for why it is built in two steps.
FUZZ_SECONDS ?= 60
FUZZ_CRATE := --manifest-path tests/fuzz/Cargo.toml
FUZZ_DIR := $(CACHE)/fuzz
FUZZ_LIBRARIES := -L dependency=$(CARGO_TARGET_DIR)/debug/deps

.PHONY: fuzz fuzzer lint-fuzz fmt-fuzz

# The old fuzzer is cleaned away, since cargo does not know of the library in it.
fuzzer: rust
	RUSTC_WORKSPACE_WRAPPER=$(CURDIR)/tests/fuzz/instrument.sh $(CARGO) build --locked --workspace --example fuzzing
	$(CARGO) clean --quiet $(FUZZ_CRATE) --target-dir $(FUZZ_DIR)/target --package fuzz
	$(CARGO) rustc --locked $(FUZZ_CRATE) --target-dir $(FUZZ_DIR)/target -- $(FUZZ_LIBRARIES) \
		--extern fuzzing=$(CARGO_TARGET_DIR)/debug/examples/libfuzzing.rlib

fuzz: fuzzer
	@set -e; cd $(FUZZ_DIR); all=$$(WASMFLEET_CORPUS=corpus target/debug/fuzz); \
	for name in $(or $(ONLY),$$all); do \
		WASMFLEET_FUZZ=$$name target/debug/fuzz -max_total_time=$(FUZZ_SECONDS) -timeout=10 -max_len=16384 \
			-artifact_prefix=$(FUZZ_DIR)/$$name- $(or $(INPUT),corpus/$$name) 2> $$name.log || { tail -n 40 $$name.log; exit 1; }; \
		echo "$$name: $$(grep -E 'DONE|^Executed' $$name.log)"; \
	done

lint: lint-fuzz
lint-fuzz: rust linters
	$(TOOLS)/linters/bin/shellcheck tests/fuzz/instrument.sh
	$(CARGO) fmt $(FUZZ_CRATE) --check
	library=$$($(CARGO) clippy --locked --workspace --example fuzzing --message-format json-render-diagnostics \
		-- --deny warnings | grep -o '[^"]*/libfuzzing-[0-9a-f]*\.rmeta') && \
	$(CARGO) clippy --locked $(FUZZ_CRATE) --target-dir $(FUZZ_DIR)/target --no-default-features -- --deny warnings \
		$(FUZZ_LIBRARIES) --extern fuzzing=$$library

fmt: fmt-fuzz
fmt-fuzz: rust
	$(CARGO) fmt $(FUZZ_CRATE)
