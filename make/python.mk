PYTHON_SDK := guests/sdks/python
PYTHON_TEMPLATES := guests/examples/python-controller guests/examples/python-policy
PYTHON_GUESTS := $(PYTHON_TEMPLATES) tests/conformance/python tests/bench/guests/edit-python tests/snapshot/python

.PHONY: lint-python unit-python

# Each project has a module named guest, so mypy takes them one at a time. ruff does not follow their links to the SDK.
lint-python: linters
	$(TOOLS)/linters/bin/ruff format --no-cache --check $(PYTHON_SDK) $(PYTHON_GUESTS)
	$(TOOLS)/linters/bin/ruff check --no-cache --target-version py311 $(PYTHON_SDK) $(PYTHON_GUESTS)
	scratch=$$(mktemp -d $(CACHE)/python-bindings.XXXXXX) && trap 'rm -rf "$$scratch"' EXIT && \
	python3 $(PYTHON_SDK)/build.py --bindings $$scratch/bindings && \
	for project in $(PYTHON_SDK) $(PYTHON_GUESTS); do \
		(cd $$project && MYPYPATH=$$scratch/bindings $(TOOLS)/linters/bin/mypy --strict --follow-imports silent \
			--python-version 3.11 --exclude '^sdk/' --cache-dir $$scratch/mypy .) || exit; done

unit-python:
	cd $(PYTHON_SDK) && python3 -B -m unittest discover -s tests
	for project in $(PYTHON_TEMPLATES); do (cd $$project && PYTHONPATH=sdk python3 -B -m unittest) || exit; done

.PHONY: python-tools
e2e languages: python-tools
python-tools:
	@cd $(PYTHON_SDK) && python3 -B -c 'import build; build.install_componentize()'
