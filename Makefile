PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup lab test lint bench

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[openvino,dev,bench]"
	touch $@

lab: setup
	$(BIN)/jupyter lab notebooks/01_first_graph.ipynb

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks
