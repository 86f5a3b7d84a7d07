PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# Real corpora and recorded reference outputs. Tests that need them skip where they are absent.
export STREAMTEXT_TEST_DATA ?= $(abspath $(wildcard ../shared))

.PHONY: demo test lint format

demo: $(VENV)/.installed
	$(BIN)/python pipelines/classify.py data/topics.csv

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -q

lint: $(VENV)/.installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

format: $(VENV)/.installed
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

$(VENV)/.installed: pyproject.toml requirements-dev.txt
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet --no-compile -r requirements-dev.txt -e .
	$(BIN)/pip install --quiet --no-deps --upgrade --target $(VENV)/tokenizers-1 tokenizers==1.0.0
	touch $@
