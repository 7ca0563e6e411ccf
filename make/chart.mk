KUSTOMIZE := kustomize=5.8.1
export PATH := $(TOOLS)/kustomize/bin:$(PATH)

.PHONY: manifests lint-chart kustomize

lint: lint-chart
e2e: kustomize

manifests: build test-tools
	python3 scripts/generate_deploy.py $(CARGO_TARGET_DIR)/debug/wasmfleet

lint-chart: test-tools
	@set -ex; for values in role=engine role=hub role=hub,fleetAPI=v1beta1 role=member,member.name=eu-1; do \
		$(TOOLS)/test-tools/bin/helm lint --strict --quiet deploy/chart --set $$values; done

kustomize:
	@python3 scripts/install_tools.py $(TOOLS)/kustomize $(KUSTOMIZE)
