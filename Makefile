# Each target does the set-up that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

PACKAGE_FILES = $(shell find api converters pipelines samplers shards -name '*.py*' ! -name '*.pyc' | sort; cat pipelines/*.c | cksum)

.PHONY: demo test lint bench install

demo: install
	$(BIN)/python examples/demo.py $${SOURCE:+"$$SOURCE"}

test: lint
	$(BIN)/pytest

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy -p shardfeed
	$(BIN)/mypy benchmarks examples

bench: install
	$(BIN)/python -m benchmarks $(ONLY)

# mypy finds the package only in a strict editable install. That is a tree of links, to be renewed when files come or go.
install: $(VENV)/dependencies
	@echo $(PACKAGE_FILES) | cmp -s - $(VENV)/linked && test -d build/__editable__.shardfeed-* || { \
		$(BIN)/pip install -q --no-deps --no-build-isolation -e . --config-settings editable_mode=strict && \
		echo $(PACKAGE_FILES) > $(VENV)/linked; }

$(VENV)/dependencies: setup.cfg setup.py
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("shardfeed needs Python 3.11 or later: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -q --upgrade pip 'setuptools>=77'
	$(BIN)/pip install -q --no-build-isolation -e '.[dev]' --config-settings editable_mode=strict
	@echo $(PACKAGE_FILES) > $(VENV)/linked
	@touch $@
