PROMETHEUS := prometheus=2.34.0
export PATH := $(PATH):$(TOOLS)/prometheus/bin

.PHONY: prometheus
e2e: prometheus
prometheus:
	@python3 scripts/install_tools.py $(TOOLS)/prometheus $(PROMETHEUS)
