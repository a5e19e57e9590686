PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
TESTS ?= --quick
# Modules are compiled once, when first imported. Compiling all of them would take a minute.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-all lint pytest accuracy benchmark gpu-check

install: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --no-compile --editable ".[dev]"
	touch $@

demo: install
	$(BIN)/ganprior evaluate-solvers --config demo

test: install
	$(MAKE) --jobs 2 lint pytest

# With the tests marked slow too.
test-all:
	$(MAKE) test TESTS=

lint:
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

pytest:
	OMP_NUM_THREADS=1 $(BIN)/pytest --numprocesses 2 --dist worksteal $(TESTS)

# With DATA=folder it has 1,000 digits, and faces and training too.
DIGITS := $(if $(DATA),--data_dir $(DATA))
FACES := --prior celeba-dcgan --data_dir $(DATA) --m 700

# It fails if any solver has lost accuracy on any problem.
accuracy: install
	$(BIN)/python benchmarks/accuracy.py $(DIGITS)

gpu-check: install
	$(BIN)/python -c "import sys, torch; sys.exit(not torch.cuda.is_available() and 'no CUDA device')"
	$(BIN)/pytest tests/test_cuda.py
	$(BIN)/python benchmarks/gpu.py

PEERS := $(BIN)/python benchmarks/peers.py

benchmark: install
	$(PEERS) --images 6 --solvers csgm dip
	$(PEERS) --solvers csgm --peers "Plain loop"
	$(PEERS) --solvers pgd yeh asim siavelis lasso-dct tv group-sparse
	$(BIN)/python benchmarks/scaling.py $(or $(DIGITS),--counts 1 10 100)
	$(BIN)/python benchmarks/commands.py $(DIGITS)
	$(BIN)/python benchmarks/kernels.py $(DIGITS)
ifdef DATA
	$(BIN)/python benchmarks/scaling.py $(DIGITS) --counts 1000 5000 10000 --patience 600 \
		--problems sensing --solvers csgm tv
	$(PEERS) $(FACES) --images 6 --solvers csgm tv group-sparse
	$(PEERS) $(FACES) --images 20 --solvers pgd yeh asim siavelis lasso-dct
	$(PEERS) $(FACES) --images 2 --solvers dip
	$(BIN)/python benchmarks/scaling.py $(FACES)
	$(BIN)/python benchmarks/training.py --data_dir $(DATA)
endif
