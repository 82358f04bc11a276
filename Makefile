# Needs only Python 3.11 or newer, and make. Everything is installed into .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test lint lock reference

demo: .venv/run.stamp
	$(BIN)/frontlist demo

test: .venv/dev.stamp
	$(BIN)/pytest -n 2 --dist loadfile

lint: .venv/dev.stamp
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/run.stamp
	$(BIN)/python docs/scripts/reference.py

lock: $(BIN)/uv
	$(BIN)/uv pip compile pyproject.toml --extra dev --universal --python-version 3.11 \
		--no-header --no-annotate --quiet -o requirements.lock

$(BIN)/uv:
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv

.venv/run.stamp: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements.lock -e .
	touch $@

.venv/plain.stamp: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv venv --quiet --clear --python $(BIN)/python .venv/plain
	$(BIN)/uv pip install --quiet --python .venv/plain/bin/python -c requirements.lock -e . pandas
	touch $@

.venv/dev.stamp: pyproject.toml requirements.lock | $(BIN)/uv
	$(BIN)/uv pip install --quiet --python $(BIN)/python -c requirements.lock -e '.[dev]'
	touch $@ .venv/run.stamp
