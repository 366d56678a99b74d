PYTHON ?= python3
BIN := .venv/bin
export ORT_DISABLE_TELEMETRY := 1

.PHONY: demo test test-all lint graphs reference benchmark setup

demo: .venv/base
	$(BIN)/graphmetrics demo

test: .venv/dev
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

# Tests of other providers, hosts and browsers skip until `make setup` has installed those.
test-all: .venv/dev
	$(BIN)/pytest -q -n 2 --dist worksteal

lint: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

graphs: .venv/dev
	$(BIN)/python export/build_graphs.py
	$(BIN)/python export/build_models.py

reference: .venv/dev
	$(BIN)/python docs/build_reference.py

benchmark: .venv/dev
	$(BIN)/python -m benchmarks

setup: .venv/dev
	for script in .ci/setup.d/*.sh; do bash $$script || exit; done

$(BIN)/pip:
	$(PYTHON) -m venv .venv

.venv/base: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e .
	touch $@

.venv/dev: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q -e '.[dev]'
	touch $@
