# The golden files of each release: see docs/reference/compatibility.md.
GOLDEN := tests/compat/golden
RELEASES := $(patsubst %/,%,$(wildcard $(GOLDEN)/[0-9]*/))

.PHONY: golden lint-golden

lint: lint-golden

# The linters run on copies, so that none leaves a file in a release. `lint` runs gofmt on all of tests/.
lint-golden: lint-go js-linters python-tools
	$(TOOLS)/linters/bin/shellcheck $(GOLDEN)/record.sh
	$(TOOLS)/linters/bin/ruff format --no-cache --check $(GOLDEN)
	$(TOOLS)/linters/bin/ruff check --no-cache --target-version py311 $(GOLDEN)
	$(JS_TOOLS)/node_modules/.bin/prettier --print-width 120 --check '$(GOLDEN)/*/guests/js/*.{js,ts,json}'
	@set -e; export CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm STATICCHECK_CACHE=$(CACHE)/staticcheck; \
	scratch=$$(mktemp -d $(JS_TOOLS)/golden.XXXXXX); trap 'rm -rf "$$scratch"' EXIT; \
	componentize=$$(cd $(PYTHON_SDK) && python3 -B -c 'import build; print(build.install_componentize())')/bin/componentize-py; \
	cp $(JS_SDK)/tests/eslint.config.js $$scratch/eslint.config.mjs; \
	set -x; for release in $(RELEASES); do \
		copy=$$scratch/$${release##*/}; cp -R $(CURDIR)/$$release $$copy; cd $$copy; \
		$$componentize --quiet --wit-path wit --world controller-and-policy bindings bindings; \
		(cd guests/go; go vet .; $(GO_LINTER) .); \
		(cd guests/js; $(JS_TOOLS)/node_modules/.bin/eslint guest.js; $(JS_TOOLS)/node_modules/.bin/tsc -p .); \
		(cd guests/python; MYPYPATH=../../bindings $(TOOLS)/linters/bin/mypy --strict --follow-imports silent \
			--python-version 3.11 --cache-dir $(CACHE)/mypy-golden guest.py); \
	done

# The tests write what needs a host, and check it, before the digests are pinned.
golden: guests
	$(BUILD_GUESTS) -p golden-guests --examples
	$(GOLDEN)/record.sh copy '$(RELEASE)'
	WASMFLEET_GOLDEN='$(RELEASE)' $(MAKE) e2e ONLY=compat::
	WASMFLEET_GOLDEN='$(RELEASE)' $(MAKE) unit lint-golden
	$(GOLDEN)/record.sh pin '$(RELEASE)'
