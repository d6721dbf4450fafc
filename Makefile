PYTHON ?= python3
VENV := .venv
BIN := $(VENV)/bin
BUILD := build/python
MARKERS :=
JOBS ?= $(shell nproc)
export CMAKE_BUILD_PARALLEL_LEVEL ?= $(JOBS)

.PHONY: demo quick test test-cpp test-python test-gpu bench docs wheels build lint

# Generates a synthetic graph, trains on it and predicts.
demo: build
	$(BIN)/python examples/synthetic_tables.py demo/tables
	$(BIN)/khop import demo/dataset --edges demo/tables/edges.csv --nodes demo/tables/nodes.csv \
		--id id --label community --undirected
	$(BIN)/khop train demo/dataset --out demo/run
	$(BIN)/khop predict demo/run --out demo/predictions.csv
	@echo "Results for a synthetic graph: demo/predictions.csv, demo/run/metrics.json, demo/run/training.png"

# For everyday work: no CUDA and no slow tests. It has a build folder of its own, so that changing
# between this and `make test` compiles nothing again. What ran last is installed in .venv.
quick:
	$(MAKE) test BUILD=build/quick KHOP_CUDA=off MARKERS='not slow'

test: test-cpp test-python

test-cpp: build
	$(BUILD)/tests/cpp/khop_tests --gtest_brief=1

# Each process loads torch, and some start several more, so memory limits their number.
PYTEST = $(BIN)/python -m pytest -n $(JOBS) --maxprocesses 8 --dist worksteal

test-python: build
	$(PYTEST) -m '$(MARKERS)'

# The tests that need a GPU, on an emulated one. A process that crashes is replaced.
test-gpu: build
	BUILD=$(BUILD) tests/gpu/run $(PYTEST) --max-worker-restart 100 -m gpu

# khop beside PyG and DGL, which micromamba installs. BENCH takes options: BENCH='train --runs 3'.
bench: build
	$(BIN)/python benchmarks/bench.py $(BENCH)

docs: build
	NO_MKDOCS_2_WARNING=1 PATH=$(BIN):$$PATH mkdocs build

PYTHONS := 3.10 3.11 3.12

wheels: build
	scripts/wheels $(PYTHONS)

CPP_FILES = $(shell git ls-files '*.h' '*.cpp' '*.cu' '*.cuh')

# Needs `make build` first, for the compile commands.
lint:
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports
	PYTHONPATH=$(BUILD)/bindings $(BIN)/python -m nanobind.stubgen -q -m _C -o build/_C.pyi
	diff python/khop/_C.pyi build/_C.pyi # if they differ, run scripts/update-stub
	clang-format --dry-run --Werror $(CPP_FILES)
	scripts/tidy

# An editable install, with the C++ tests beside it. Only what changed is compiled again.
build: $(VENV)/.tools
	$(BIN)/pip install --quiet --no-build-isolation --editable '.[dev]' -Cbuild-dir=$(BUILD) \
		-Ccmake.define.KHOP_TESTS=$(if $(filter demo,$(MAKECMDGOALS)),OFF,ON)

$(VENV)/.tools: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install --quiet 'pip>=23.1' 'scikit-build-core>=0.11' 'nanobind>=3.0,<4' cmake ninja
	touch $@
