PYTHON ?= python$(shell cat .python-version)
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: run test lint dist

run: $(VENV)/.installed
	$(BIN)/rlhf-ray train --demos novice --teacher oracle

test: $(VENV)/.installed-dev
	$(BIN)/pytest

lint: $(VENV)/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# What cluster.yaml installs on every node.
dist: $(VENV)/.installed
	rm -rf dist
	$(BIN)/pip wheel --quiet --no-deps --wheel-dir dist .
	$(BIN)/pip freeze | grep -iE '^(ray|torch|gymnasium|numpy)==' | sed 's/+.*//' > dist/constraints.txt
	$(BIN)/python -c 'import platform; print(platform.python_version())' > dist/python-version

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/.installed: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable '.[box2d]'
	touch $@

$(VENV)/.installed-dev: pyproject.toml | $(BIN)/python
	$(BIN)/pip install --editable '.[dev]'
	$(BIN)/pip install --no-deps dm-control imitation
	touch $@ $(VENV)/.installed
