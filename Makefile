PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
BENCH_DATA ?= build/bench-data
INSTALL := $(BIN)/python -m pip install --quiet

.PHONY: demo test lint bench

demo: $(VENV)/.built
	@$(BIN)/python examples/demo.py $(if $(DATA),'$(DATA)')

test: $(VENV)/.group-test $(VENV)/.dnarecords
	$(BIN)/python -m pytest

lint: $(VENV)/.group-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/clang-format --dry-run --Werror $(shell find native -name '*.cpp' -o -name '*.h')

bench: $(VENV)/.group-bench
	$(BIN)/python benchmarks/run.py $(BENCH_DATA) $(ONLY)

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

# The original DNARecords reader is an oracle. It pins an old Python and Hail, neither of which its reader needs.
$(VENV)/.dnarecords: $(VENV)/.pip
	$(INSTALL) --no-deps --ignore-requires-python dnarecords==0.2.7
	@touch $@
