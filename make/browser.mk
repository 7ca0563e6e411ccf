DASHBOARD := host/dashboard/assets
export PATH := $(PATH):$(TOOLS)/chromium/bin

.PHONY: chromium lint-dashboard

# Where apt is missing, or has it only as a snap, it has to be installed already.
e2e: chromium
chromium:
	@if ! command -v chromium > /dev/null && command -v apt-get > /dev/null; then \
		python3 scripts/unpack_debian.py $(TOOLS)/chromium chromium; fi

# Below the linters, the copy finds their packages.
lint: lint-dashboard
lint-dashboard: js-linters
	$(JS_TOOLS)/node_modules/.bin/prettier --print-width 120 --check '$(DASHBOARD)/*.{js,json,css}'
	scratch=$$(mktemp -d $(JS_TOOLS)/dashboard.XXXXXX) && trap 'rm -rf "$$scratch"' EXIT && \
	cp $(DASHBOARD)/* "$$scratch" && cd "$$scratch" && mv eslint.config.js eslint.config.mjs && \
	$(JS_TOOLS)/node_modules/.bin/eslint . && $(JS_TOOLS)/node_modules/.bin/tsc -p .
