NODE := nodejs=22.22.3
JS_LINTERS := make/js-linters
JS_TOOLS := $(TOOLS)/js-linters
JS_SDK := guests/sdks/js
JS_TEMPLATES := guests/examples/js-controller guests/examples/js-policy
JS_GUESTS := $(JS_TEMPLATES) tests/conformance/js tests/bench/guests/edit-js tests/snapshot/javascript

# The machine's own Node.js comes first, if it has one.
export PATH := $(PATH):$(TOOLS)/node/bin

# npm writes into a project, so the work is done on copies, each named after its folder, in a scratch folder in $(1).
js_copies = scratch=$$(mktemp -d $(1)/js.XXXXXX) && trap 'rm -rf "$$scratch"' EXIT && \
	cp -RL $(JS_SDK) "$$scratch/sdk-js" && cp -RL $(JS_GUESTS) "$$scratch" && cd "$$scratch" && \
	for guest in $(notdir $(JS_GUESTS)); do (cd $$guest && npm install --offline --silent) || exit; done

.PHONY: lint-js unit-js node js-linters

# Below the linters, the copies find their packages.
lint-js: js-linters
	$(JS_TOOLS)/node_modules/.bin/prettier --print-width 120 --check \
		$(foreach folder,$(JS_SDK) $(JS_GUESTS),'$(folder)/**/*.{js,ts,json}')
	$(call js_copies,$(JS_TOOLS)) && \
	$(JS_TOOLS)/node_modules/.bin/eslint --config sdk-js/tests/eslint.config.js --ignore-pattern '*/sdk/' . && \
	for project in sdk-js/tests $(notdir $(JS_GUESTS)); do $(JS_TOOLS)/node_modules/.bin/tsc -p $$project || exit; done

unit-js: node
	mkdir -p $(CACHE)
	$(call js_copies,$(CACHE)) && rm -r */sdk/tests && \
	for project in sdk-js $(notdir $(JS_TEMPLATES)); do (cd $$project && node --test) || exit; done

node:
	@command -v node >/dev/null && command -v npm >/dev/null || python3 scripts/install_tools.py $(TOOLS)/node $(NODE)

js-linters: node
	@if ! cat $(JS_LINTERS)/*.json | cmp -s - $(JS_TOOLS)/.installed; then \
		rm -rf $(JS_TOOLS) && mkdir -p $(JS_TOOLS) && cp $(JS_LINTERS)/*.json $(JS_TOOLS) && \
		npm ci --prefix $(JS_TOOLS) --ignore-scripts --no-audit --no-fund && \
		cat $(JS_LINTERS)/*.json > $(JS_TOOLS)/.installed; fi

.PHONY: js-tools
e2e languages: js-tools
js-tools: node
	@node $(JS_SDK)/build.js --tools
