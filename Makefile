PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin

# The tests start hundreds of processes, and each would compile the package anew.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo test lint local servers benchmarks

demo: $(VENV)/installed
	$(BIN)/pytest --eai-model=demo

test: $(VENV)/developing
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal -rs

lint: $(VENV)/developing
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

local: $(VENV)/developing
	$(BIN)/python -m local

servers: $(VENV)/developing
	$(BIN)/python -m local.scripted $(OPTIONS)

benchmarks: $(VENV)/developing
	$(BIN)/python -m benchmarks.speed

$(BIN)/python:
	$(PYTHON) -m venv $(VENV)

$(VENV)/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

$(VENV)/developing: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev]'
	touch $@ $(VENV)/installed
