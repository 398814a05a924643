# Each target does the set-up that it needs, in .venv.
PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
export PATH := $(abspath $(BIN)):$(PATH)

PACKAGE_FILES = $(shell find api converters kinds pipelines samplers shards -name '*.py*' ! -name '*.pyc' | sort; cat pipelines/pixels/*.[ch] shards/codecs/*/*.[ch] | cksum)

.PHONY: demo test lint sanitize fuzz bench bench-gpu gpu-kit peers install s3-server azure-server soak

demo: install
	$(BIN)/python examples/demo.py $${SOURCE:+"$$SOURCE"}

test: lint s3-server azure-server
	$(BIN)/pytest --numprocesses 2 --dist loadfile

soak: s3-server
	$(BIN)/python -m tests.soak.driver $(or $(MINUTES),20) $(or $(SEED),0)

SANITIZERS = -O2 -g -ffp-contract=off -fno-sanitize-recover=all -fsanitize=address,undefined

build/fuzz/corpus: tests/fuzz/corpus.py | install
	$(BIN)/python -m tests.fuzz.corpus $@

# The C on damaged files, the same ones each time, under ASan and UBSan.
sanitize: build/fuzz/corpus
	$(CC) $(SANITIZERS) tests/fuzz/target.c tests/fuzz/seeded.c -o build/fuzz/seeded -ljpeg -lm
	build/fuzz/seeded 40000 build/fuzz/corpus/*

# Guided by coverage. It needs Debian's clang and libclang-rt-dev.
fuzz: build/fuzz/corpus
	clang $(SANITIZERS),fuzzer tests/fuzz/target.c -o build/fuzz/guided -ljpeg -lm
	mkdir -p build/fuzz/found
	cd build/fuzz && ./guided -max_total_time=$$((60 * $(or $(MINUTES),10))) -max_len=20000 found corpus

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy -p shardfeed
	$(BIN)/mypy benchmarks examples

bench: install s3-server
	$(BIN)/python -m benchmarks $(if $(DOCS),--write-docs) $(ONLY)

bench-gpu: install
	$(BIN)/pytest -m gpu
	$(BIN)/python -m benchmarks $(if $(DOCS),--write-docs) gpu

gpu-kit: install
	$(BIN)/python -m benchmarks.gpu_kit

# FFCV builds against Debian's libopencv-dev, libturbojpeg0-dev and pkg-config. SPDL needs its ffmpeg.
peers: .venv-peers/installed

.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install -q -r $<
	@touch $@

# The tests and benchmarks start a real S3 server on loopback.
s3-server: install
	@test -x .tools/bin/minio || command -v minio > /dev/null || \
	if conda=$$(command -v micromamba || command -v mamba || command -v conda); then \
		rm -rf .tools && "$$conda" create -q -y -p $(abspath .tools) --override-channels -c conda-forge minio-server; \
	elif test -n "$$SHARDFEED_REQUIRE_MINIO"; then \
		echo "MinIO is required, and there is no micromamba or conda to install it with."; exit 1; \
	else \
		echo "There is no micromamba or conda to install MinIO with, so moto's S3 server stands in for it."; \
		$(BIN)/pip install -q 'moto[server]'; \
	fi

azure-server:
	@test -x .azurite/node_modules/.bin/azurite-blob || \
	if command -v npm > /dev/null; then \
		mkdir -p .azurite && npm install --silent --no-audit --no-fund --prefix .azurite azurite@3; \
	elif test -n "$$SHARDFEED_REQUIRE_AZURITE"; then \
		echo "Azurite is required, and there is no npm to install it with."; exit 1; \
	else \
		echo "There is no npm to install Azurite with, so the tests of az:// are skipped."; \
	fi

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
