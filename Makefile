PYTHON ?= python3
BIN := .venv/bin

.PHONY: run test test-slow lint benchmark

run: .venv/.has-main
	$(BIN)/python run.py --experiment=covid_cv $(ARGS)

test: .venv/.has-dev
	$(BIN)/pytest -q -n 2 --dist loadfile -m "not slow" $(ARGS)

test-slow: .venv/.has-dev
	$(BIN)/pytest -q -n 2 -m slow $(ARGS)

lint: .venv/.has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

benchmark: .venv/.has-bench
	$(BIN)/python -m experiments.benchmark $(ARGS)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/.has-main: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	touch $@

.venv/.has-%: pyproject.toml requirements.txt | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	touch $@
