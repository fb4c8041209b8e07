# Each target sets up what it needs in a virtual environment.
SHELL := bash
.SHELLFLAGS := -o pipefail -c
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
# The tests start many processes, and each would otherwise compile every module that it imports.
unexport PYTHONDONTWRITEBYTECODE
PYTEST := -m pytest -q -n auto
EXTRAS := cli,dask,xarray,onnx,opencl,torch,cuda
CORE_TESTS := -m "not heavy" -k "not opencl and not cuda" tests/api tests/core tests/ops tests/test_properties.py
CONDA := micromamba create -q -y -c conda-forge

.PHONY: demo test test-all test-oldest test-newest test-free-threaded test-windows test-rusticl
.PHONY: lint bench bench-gpu fuzz verify soak

demo: $(VENV)/.demo
	$(BIN)/poolkit demo

test: $(VENV)/.test
	$(BIN)/python $(PYTEST) -m "not heavy"

test-all: $(VENV)/.all
	$(BIN)/python $(PYTEST)

# A real job through each extra, and the core tests, on the oldest releases that pyproject.toml allows.
test-oldest: $(VENV)/.uv
	$(BIN)/uv venv -q --clear -p $(BIN)/python $(VENV)/oldest
	$(BIN)/uv pip install -q -p $(VENV)/oldest --resolution lowest-direct -e ".[$(EXTRAS)]" --group runner
	$(VENV)/oldest/bin/python $(PYTEST) tests/test_extras.py tests/integrations/torch/test_private.py
	$(VENV)/oldest/bin/python $(PYTEST) $(CORE_TESTS)

# The other Pythons come from conda-forge, so these three need micromamba.
# The command line is left out, since scikit-image has no wheel for the newest.
test-newest: $(VENV)/newest
	$</bin/python -m pip install -q -e ".[dask,xarray,opencl]" --group runner
	CI= $</bin/python $(PYTEST) -m "not heavy" --ignore tests/cli --ignore tests/test_docs.py

test-free-threaded: $(VENV)/free-threaded
	$</bin/python -m pip install -q -e . --group runner
	PYTHON_GIL=0 $</bin/python $(PYTEST) $(CORE_TESTS) tests/cpu/test_processes.py tests/cpu/test_interrupts.py

# Python under Wine can only write to a pipe, and NumPy needs more of the C library than Wine 8 has.
test-windows: $(VENV)/windows $(VENV)/.uv
	$(BIN)/uv pip install -q --target $</site --python-platform windows --python-version 3.11 -r pyproject.toml --group runner
	cd tests && WINEPREFIX=$(abspath $<)/wine WINEDEBUG=-all PYTHONPATH="../src;Z:$(abspath $<)/site" \
		WINEDLLOVERRIDES=ucrtbase=n,b wine $(abspath $<)/python.exe -m support.fuzz --cases 800 --processes 1 </dev/null 2>&1 | cat

# The OpenCL tests on Mesa's driver for the CPU.
test-rusticl: $(VENV)/.test
	OCL_ICD_VENDORS=/etc/OpenCL/vendors/rusticl.icd RUSTICL_ENABLE=llvmpipe $(BIN)/python $(PYTEST) -m "not heavy" -k opencl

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

$(VENV)/.uv: $(VENV)/.pip
	$(BIN)/pip install -q uv
	touch $@

$(VENV)/newest:
	$(CONDA) -p $(abspath $@) python=3.15 pip

$(VENV)/free-threaded:
	$(CONDA) -p $(abspath $@) python-freethreading pip

$(VENV)/windows:
	$(CONDA) -p $(abspath $@) --platform win-64 python=3.11

$(VENV)/.demo: $(VENV)/.pip pyproject.toml
	$(BIN)/pip install -q -e ".[cli]"
	touch $@

$(VENV)/.test: $(VENV)/.pip pyproject.toml
	$(BIN)/pip install -q -e ".[cli,dask,xarray,opencl]" --group test
	touch $@

$(VENV)/.all: $(VENV)/.test
	$(BIN)/pip install -q -e ".[$(EXTRAS)]" --group lint --group peers
	touch $@
