PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PYTHONS ?= $(PYTHON)
BENCH_DATA ?= build/bench-data
INSTALL := $(BIN)/python -m pip install --quiet

FUZZ_CXX ?= clang++
FUZZ_LIMIT ?= -max_total_time=600
FUZZ_TARGETS := framing example sequence jpeg tensor csv json tar parquet

.PHONY: demo test lint docs bench fuzz packages gpu

demo: $(VENV)/.built
	@$(BIN)/python examples/demo.py $(if $(DATA),'$(DATA)')

test: $(VENV)/.group-test $(VENV)/.dnarecords build/tokenizers-1
	$(BIN)/python -m pytest -n auto --maxprocesses 4 --dist loadfile

lint: $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(shell find native fuzz -name '*.cpp' -o -name '*.h')

docs: $(VENV)/.built
	@$(BIN)/python docs/reference.py build/docs/reference.html

bench: $(VENV)/.group-bench
	$(BIN)/python benchmarks/run.py $(BENCH_DATA) $(ONLY)

packages: $(VENV)/.pip
	$(INSTALL) build
	$(BIN)/python .ci/packages.py $(PYTHONS)

# With the torch that $(PYTHON) has already, whose environment is left as it is.
gpu:
	@$(PYTHON) gpu/present.py
	$(PYTHON) -m pip install --quiet --upgrade --target build/gpu .
	PYTHONPATH=build/gpu $(PYTHON) gpu/checks.py

fuzz: $(FUZZ_TARGETS:%=fuzz-%)

fuzz-%: build/fuzz/parsers
	FUZZ_TARGET=$* $< $(FUZZ_LIMIT) -verbosity=0 -print_final_stats=1 -timeout=10 -artifact_prefix=build/fuzz/ build/fuzz/$*

build/fuzz/parsers: fuzz/parsers.cpp $(wildcard fuzz/*.h native/*.cpp native/*.h) | $(VENV)/.built
	$(BIN)/python fuzz/seeds.py build/fuzz
	$(FUZZ_CXX) -std=c++20 -O1 -g -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all \
		-DFEEDFRAME_EXACT_MEMORY -o $@ $< $(filter-out native/bindings.cpp,$(wildcard native/*.cpp))

$(VENV)/.pip:
	$(PYTHON) -m venv $(VENV)
	$(INSTALL) 'pip>=25.1'
	@touch $@

$(VENV)/.built: $(VENV)/.pip pyproject.toml CMakeLists.txt $(wildcard native/*.cpp native/*.h)
	$(INSTALL) --editable .
	@touch $@

$(VENV)/.group-%: $(VENV)/.built
	$(INSTALL) --group $*
	@touch $@

# Transformers needs tokenizers 0.2x, so the tests take 1.x from here, in a process of its own.
build/tokenizers-1: $(VENV)/.pip pyproject.toml
	rm -rf $@
	$(INSTALL) --no-deps --target $@ --group tokenizers-1

# The original DNARecords reader is an oracle. It pins an old Python and Hail, neither of which its reader needs.
$(VENV)/.dnarecords: $(VENV)/.pip
	$(INSTALL) --no-deps --ignore-requires-python dnarecords==0.2.7
	@touch $@
