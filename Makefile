# pyenv builds Python without optimizations. The system's is faster, and is taken if it has the same version.
VERSION := -c 'import ensurepip, sys; print(sys.version_info[:2])' 2>/dev/null
PYTHON ?= $(shell command -v python3 | grep -q pyenv && \
	[ "$$(/usr/bin/python3 $(VERSION))" = "$$(python3 $(VERSION))" ] && echo /usr/bin/python3 || echo python3)
BIN := .venv/bin
PYTEST := $(BIN)/python -m pytest --dist loadgroup
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable

.PHONY: sweep test cluster quick lint docs

sweep: .venv/.product
	$(BIN)/python -m tune.sweep space=lr.yaml

# Three processes, so that two cores have work while a test waits.
test: .venv/.dev
	$(PYTEST) -n 3 --no-loadscope-reorder -m "not cluster"

cluster: .venv/.dev
	$(PYTEST) -n 2 -m cluster tests/cluster

quick: .venv/.dev
	$(PYTEST) -n 2 -m "not slow"

lint: .venv/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/.dev
	$(BIN)/python docs/reference.py
	$(BIN)/mkdocs build

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.product: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing into .venv. The first time takes a few minutes."
	$(INSTALL) .
	@touch $@

.venv/.dev: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[dev]'
	@touch $@ .venv/.product
