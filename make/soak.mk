FAULTS ?= 1000
API ?= v1beta1
E2E := $(CARGO) test --locked --workspace --test e2e -- --include-ignored

.PHONY: soak planted lint-planted

soak: build control-plane
	WASMFLEET_SOAK_SEED=$(or $(SEED),$$(date +%s)) WASMFLEET_SOAK_FAULTS=$(FAULTS) $(E2E) --nocapture faults::soak::$(API)

planted: build control-plane
	python3 scripts/plant_faults.py '$(ONLY)' $(E2E)

lint: lint-planted
lint-planted:
	@set -ex; for patch in tests/planted/*.patch; do git apply --check $$patch; done
