PYTHON ?= python3
BIN := .venv/bin
# Much of a Ray test is waiting, and threads that spin would only take the cores from each other.
PYTEST := OMP_WAIT_POLICY=passive $(BIN)/pytest -n 2 --dist loadgroup
READY := .venv/.ready

.PHONY: run test test-all lint install

run: $(READY)
	@$(BIN)/lrn run pipelines/sample.yaml --out runs/sample

test: $(READY)
	$(PYTEST) -m "not extended"

test-all: test
	$(BIN)/pytest -m extended

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "lrn-ray needs Python 3.11+: try make PYTHON=python3.11")'
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@
