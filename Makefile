MODEL ?= HuggingFaceTB/SmolLM2-360M-Instruct
PYTHON ?= python3
export MODEL

BIN := .venv/bin
PIP := $(BIN)/python -m pip --disable-pip-version-check
PYTEST := $(BIN)/pytest --numprocesses logical --maxprocesses 4 --dist loadgroup \
	--no-loadscope-reorder
NATIVE := $(shell find csrc -type f -not -name '*.pyc')
CXX_FILES := $(shell find bench csrc testbed tests -name '*.h' -o -name '*.cpp' -o -name '*.cu')

TOGETHER := --no-print-directory --jobs

.PHONY: serve test quick lint format build clean system-packages warnings types

serve: build
	@exec $(BIN)/hostless serve "$$MODEL" $(ARGS)

test: build
	@$(MAKE) $(TOGETHER) system-packages .venv/test-tools
	@$(MAKE) --no-print-directory lint
	$(PYTEST) $(ARGS)

quick: build .venv/test-tools
	$(PYTEST) -m 'not slow' $(ARGS)

lint: build .venv/test-tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/clang-format --dry-run --Werror $(CXX_FILES)
	$(BIN)/python tests/tooling/layering.py
	@$(MAKE) $(TOGETHER) warnings types

warnings: .venv/test-tools
	PYTHONPATH=tests $(BIN)/python -m support.native_builds all

types: .venv/test-tools
	$(BIN)/python tests/tooling/typecheck.py

system-packages:
	@tests/tooling/install-system-packages

format: .venv/test-tools
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .
	$(BIN)/clang-format -i $(CXX_FILES)

build: .venv/installed

.venv/installed: pyproject.toml CMakeLists.txt $(NATIVE) | .venv/ready
	@echo "Building Hostless into .venv"
	@$(PIP) install --quiet --editable . --config-settings=build-dir=build/editable
	@touch $@

# The tests import few of these modules, and compile those as they go.
.venv/test-tools: pyproject.toml | .venv/ready
	@echo "Installing the test tools into .venv (with torch, which may be several GB)"
	@$(PIP) install --quiet --no-compile --group test
	@touch $@

.venv/ready:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit( \
		"Hostless needs Python 3.11 or later: run make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	@$(PIP) install --quiet 'pip>=25.1'
	@touch $@

clean:
	rm -rf .venv build dist
