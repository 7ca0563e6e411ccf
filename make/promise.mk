# The frozen releases: see docs/compatibility.md. Their Rust is in the workspace, which builds it against today's SDK.
RELEASES := $(patsubst %/,%,$(wildcard tests/promise/[0-9]*/))
FREEZE := tests/promise/freeze.sh

.PHONY: freeze lint-promise

lint: lint-promise

# On copies, so that no tool leaves a file in a release. The guests in sdk/ get today's SDKs, and those in guests/ the
# release's own WIT. `lint` runs gofmt on all of tests/. The last loop renames a call in each SDK, which must be caught.
lint-promise: lint-go js-linters python-tools
	$(TOOLS)/linters/bin/shellcheck $(FREEZE)
	$(TOOLS)/linters/bin/ruff format --no-cache --check tests/promise
	$(TOOLS)/linters/bin/ruff check --no-cache --target-version py311 tests/promise
	$(JS_TOOLS)/node_modules/.bin/prettier --print-width 120 --check 'tests/promise/*/*/js/*.{js,ts,json}'
	@set -e; export CGO_ENABLED=0 GOOS=wasip1 GOARCH=wasm STATICCHECK_CACHE=$(CACHE)/staticcheck; \
	scratch=$$(mktemp -d $(JS_TOOLS)/promise.XXXXXX); trap 'rm -rf "$$scratch"' EXIT; \
	componentize=$$(cd $(PYTHON_SDK) && python3 -B -c 'import build; print(build.install_componentize())')/bin/componentize-py; \
	check_go() { go vet . && $(GO_LINTER) -checks inherit,-SA1019 .; }; \
	check_python() { MYPYPATH=../../bindings $(TOOLS)/linters/bin/mypy --strict --follow-imports silent \
		--python-version 3.11 --cache-dir $$scratch/mypy guest.py; }; \
	check_js() { $(JS_TOOLS)/node_modules/.bin/tsc -p .; }; \
	set -x; for release in $(RELEASES); do \
		copy=$$scratch/$${release##*/}; cp -R $(CURDIR)/$$release $$copy; cd $$copy; \
		for language in go python js; do cp -RL $(CURDIR)/guests/sdks/$$language sdk/$$language/sdk; done; \
		$$componentize --quiet --wit-path wit --world controller-and-policy bindings bindings; \
		(cd sdk/js; npm install --offline --silent); \
		$(JS_TOOLS)/node_modules/.bin/eslint --config sdk/js/sdk/tests/eslint.config.js */js/guest.js; \
		for language in go python js; do for folder in guests sdk; do \
			(cd $$folder/$$language; check_$$language); \
		done; done; \
	done; \
	for language in go python js; do \
		cd $$scratch/0.1/sdk/$$language; \
		grep -rl 'ttached(' sdk | xargs sed -i 's/ttached(/ppended(/'; \
		check_$$language 2>&1 | grep -q 'guest\..*ttached'; \
	done

# The tests write what needs a host, and check it, before the digests are pinned.
freeze: rust
	$(FREEZE) copy '$(RELEASE)'
	$(FREEZE) build '$(RELEASE)'
	WASMFLEET_FREEZE='$(RELEASE)' $(MAKE) e2e unit lint-promise ONLY=promise::
	$(FREEZE) pin '$(RELEASE)'
