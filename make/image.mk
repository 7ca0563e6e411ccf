CA_ROOTS := ca-certificates=2026.10.18
BUBBLEWRAP := bubblewrap=0.11.1

export WASMFLEET_CA_ROOTS := $(TOOLS)/ca-roots
export PATH := $(TOOLS)/bubblewrap/bin:$(PATH)

.PHONY: image ca-roots bubblewrap

image: dist ca-roots
	python3 -B scripts/build_image.py dist/wasmfleet dist

e2e shell: ca-roots bubblewrap

ca-roots:
	@python3 scripts/install_tools.py $(WASMFLEET_CA_ROOTS) $(CA_ROOTS)

bubblewrap:
	@python3 scripts/install_tools.py $(TOOLS)/bubblewrap $(BUBBLEWRAP)
