PYTHON ?= python3
BIN := .venv/bin

.PHONY: install demo test benchmark

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/ganprior evaluate-solvers --config demo

test: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/pytest

benchmark: install
	$(BIN)/python benchmarks/search.py
