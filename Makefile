# Each target sets up what it needs in a virtual environment.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start many processes, and each would otherwise compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest -q -n auto

.PHONY: demo test test-all test-oldest lint bench bench-gpu fuzz verify soak

demo: $(VENV)/.demo
	$(BIN)/poolkit demo

test: $(VENV)/.test
	$(BIN)/python $(PYTEST) -m "not heavy"

test-all: $(VENV)/.all
	$(BIN)/python $(PYTEST)

# The core tests on the oldest releases that pyproject.toml allows.
test-oldest: $(VENV)/.pip
	$(PYTHON) -m venv $(VENV)/oldest
	$(VENV)/oldest/bin/pip install -q -e . pytest pytest-xdist \
		numpy==1.26.0 llvmlite==0.45.0 ml_dtypes==0.5.0 platformdirs==4.0.0
	$(VENV)/oldest/bin/python $(PYTEST) -m "not heavy" -k "not opencl and not cuda" \
		$(addprefix tests/test_,acl_vectors.py arrays.py edge_cases.py errors.py kernels.py properties.py)

lint: $(VENV)/.all
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

bench: $(VENV)/.all
	$(BIN)/python -m benchmarks random
	$(BIN)/python -m benchmarks cpu
	$(BIN)/python -m benchmarks costs

bench-gpu: $(VENV)/.all
	$(BIN)/python -m benchmarks random --device cuda
	$(BIN)/python -m benchmarks gpu

# These three take options, such as: make fuzz ARGS="--device cuda --cases 2000"
fuzz verify soak: $(VENV)/.test
	cd tests && $(abspath $(BIN))/python -m support.$@ $(ARGS)

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q "pip>=25.1"
	touch $@

$(VENV)/.demo: $(VENV)/.pip pyproject.toml
	$(BIN)/pip install -q -e ".[cli]"
	touch $@

$(VENV)/.test: $(VENV)/.pip pyproject.toml
	$(BIN)/pip install -q -e ".[cli,dask,opencl]" --group test
	touch $@

$(VENV)/.all: $(VENV)/.test
	$(BIN)/pip install -q -e ".[cuda,torch]" --group lint --group peers
	touch $@
