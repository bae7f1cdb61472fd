PYTHON ?= python3
BIN := .venv/bin

.PHONY: sweep test quick lint

sweep: .venv/.product
	$(BIN)/python -m tune.sweep space=lr.yaml

test: .venv/.dev
	$(BIN)/python -m pytest -m "not cluster"
	$(BIN)/python -m pytest -m cluster

quick: .venv/.dev
	$(BIN)/python -m pytest -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time takes a few minutes."
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	@touch $@ .venv/.product
