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

# With DATA=folder it has 1,000 digits, and faces and training too.
DIGITS := $(if $(DATA),--data_dir $(DATA))
FACES := --prior celeba-dcgan --data_dir $(DATA) --m 700

benchmark: install
	$(BIN)/python benchmarks/peers.py
	$(BIN)/python benchmarks/schedules.py
	$(BIN)/python benchmarks/scaling.py $(or $(DIGITS),--counts 1 10 100)
	$(BIN)/python benchmarks/commands.py
ifdef DATA
	$(BIN)/python benchmarks/peers.py $(FACES) --images 6
	$(BIN)/python benchmarks/schedules.py $(FACES) --images 10
	$(BIN)/python benchmarks/scaling.py $(FACES)
	$(BIN)/python benchmarks/training.py --data_dir $(DATA)
endif
