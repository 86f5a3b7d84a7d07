PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Packages are installed without byte code, which is quicker if Python may keep what it compiles.
unexport PYTHONDONTWRITEBYTECODE

# Real corpora and recorded reference outputs. Tests that need them skip where they are absent.
export STREAMTEXT_TEST_DATA ?= $(abspath $(wildcard ../shared))

# `make bench CORPUS=reviews.csv` times your own file, and `BENCH="resume remote"` chooses others.
BENCH ?= speed step subword cores model_inputs preprocessor chats deduplicate embedding scale ranks gpu

REQUIREMENTS ?= requirements-dev.txt

# The emulators of Google Cloud and Azure, and their clients. Azure's needs Node.js and npm.
EMULATORS := $(VENV)/emulators

.PHONY: demo test test-thorough test-lowest test-bounds warm-up lint docs format bench

demo: $(VENV)/.installed
	$(BIN)/python pipelines/classify.py data/topics.csv

test: $(VENV)/.installed
	$(MAKE) --no-print-directory -j 2 test-bounds lint docs warm-up
	$(BIN)/pytest -n 2 --dist worksteal -q -m "not thorough"

test-thorough: warm-up $(EMULATORS)/.installed
	STREAMTEXT_TEST_EMULATORS=$(abspath $(EMULATORS)) $(BIN)/pytest -n 2 --dist worksteal -q -m thorough

test-lowest:
	$(MAKE) VENV=.venv-lowest REQUIREMENTS=requirements-lowest.txt warm-up
	.venv-lowest/bin/pytest -n 2 --dist worksteal -q

test-bounds: $(VENV)/.installed
	NUMBA_BOUNDSCHECK=1 $(BIN)/pytest -q -m "hypothesis and not thorough" \
		$(patsubst %,tests/*/test_%.py,format_properties tokenizers subword_shortcuts subword_models utf8 vocab batches packing)

warm-up: $(VENV)/.installed
	$(BIN)/python -m tests.warm_up

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: $(VENV)/.installed
	$(BIN)/sphinx-build --quiet --fail-on-warning --conf-dir docs . build/site
	cp build/site/README.html build/site/index.html

bench: $(VENV)/.installed
	for name in $(BENCH); do \
		$(BIN)/python -m benchmarks.$$name $(if $(CORPUS),--corpus "$(CORPUS)") || exit 1; \
	done

format: $(VENV)/.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(VENV)/.installed: pyproject.toml $(REQUIREMENTS)
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -r $(REQUIREMENTS) -e .
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/tokenizers-1 \
		'tokenizers==1.0.0; python_version >= "3.11"'
	touch $@

$(EMULATORS)/.installed: requirements-thorough.txt $(VENV)/.installed
	$(BIN)/pip install --quiet --no-compile -r $(REQUIREMENTS) -r requirements-thorough.txt
	npm install --prefix $(EMULATORS) --ignore-scripts --no-audit --no-fund azurite@3.35.0
	touch $@
