# Each target installs what it needs into $(VENV). PYTHON must be 3.11 or later.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH ?= $(basename $(notdir $(shell grep -l __main__ benchmarks/*.py)))
TESTS ?= -m quick
FLIGHTS = $(shell $(BIN)/python -c 'import streambayes as sb; print(sb.datasets.path_of("flights.csv.zip"))')

.PHONY: demo demo-live test test-all lint docs bench
.PRECIOUS: $(VENV)/%.installed

demo: $(VENV)/demo.installed
	@STREAMBAYES_FORCE_TTY=1 $(BIN)/streambayes run "$(FLIGHTS)" \
		--value arr_delay --by carrier --time time_hour --sort mean --plot flights.png
	@echo "The plot is in flights.png."

demo-live: $(VENV)/demo.installed
	@$(BIN)/python -m examples.live

test: $(VENV)/test.installed
	@$(BIN)/python -m pytest -q -n auto --dist loadfile $(TESTS)

test-all:
	@$(MAKE) --no-print-directory test TESTS="-m 'not exhaustive'"

lint: $(VENV)/lint.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: $(VENV)/docs.installed
	$(BIN)/python docs/site/options.py
	NO_MKDOCS_2_WARNING=1 $(BIN)/mkdocs build
	@echo "The manual is in build/site/index.html."

bench: $(VENV)/bench.installed
	@# gbstats pins NumPy 1, but the tests of it that are timed run on NumPy 2.
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --no-deps 'gbstats>=0.8'
	@for name in $(sort $(BENCH)); do \
		printf '\n# %s\n' $$name; $(BIN)/python -m benchmarks.$$name || failed="$$failed $$name"; \
	done; test -z "$$failed" || { echo "These failed:$$failed"; exit 1; }

$(VENV)/%.installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --disable-pip-version-check --editable '.[$*]'
	@touch $@

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)
