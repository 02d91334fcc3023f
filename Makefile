PYTHON ?= python3
BIN := .venv/bin

.PHONY: setup lab lessons test sweep menagerie lint bench

setup: .venv/installed

.venv/installed: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --no-compile --editable ".[openvino,litert,dev,bench]"
	touch $@

lab: setup
	$(BIN)/jupyter lab notebooks/01_first_graph.ipynb

lessons: setup
	$(BIN)/python -m tests.rerun_lessons
	$(BIN)/python -m tests.redraw_docs
	$(BIN)/python -m tests.reference_arguments

test: setup
	$(BIN)/pytest --numprocesses 2 --dist loadfile --nbval tests notebooks

sweep: setup
	TFNB_SEEDS=5000 TFNB_EVERY_POINT=1 $(BIN)/pytest --numprocesses 2 \
		tests/build/test_histories.py tests/build/test_interrupts.py
	TFNB_HISTORIES=2000 $(BIN)/pytest --numprocesses 2 tests/notebook/test_refresh_histories.py
	TFNB_SEEDS=1000 $(BIN)/pytest --numprocesses 2 tests/tf2/test_programs.py
	TFNB_SEEDS=300 $(BIN)/pytest --numprocesses 2 tests/inside/test_nesting.py \
		tests/widgets/test_one_answer.py
	TFNB_SEEDS=40 $(BIN)/pytest --numprocesses 2 tests/models/test_keras_round_trips.py
	TFNB_SEEDS=200 $(BIN)/pytest --numprocesses 2 tests/comparing/test_pairings.py
	TFNB_SEEDS=300 $(BIN)/pytest --numprocesses 2 tests/explaining/test_values.py
	TFNB_SEEDS=60 $(BIN)/pytest --numprocesses 2 tests/diagnosing/test_diagnose.py
	TFNB_SEEDS=1 $(BIN)/pytest --numprocesses 2 tests/course tests/tf2/test_layers.py \
		tests/notebook/test_trained_values.py tests/notebook/test_plain_layers.py
	$(BIN)/python -m tests.stop_training

menagerie: setup
	$(BIN)/python -m tests.menagerie

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: setup
	$(BIN)/python -m benchmarks
