PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo docs test test-all test-lowest lint setup

demo: setup
	$(BIN)/ivope demo

test: setup
	$(BIN)/pytest -q -n 2 --dist worksteal -m "not slow"

test-all: setup
	$(BIN)/pytest -q -n 2 --dist worksteal

# The oldest release of each direct dependency that pyproject.toml allows. They need Python 3.11.
test-lowest: | .uv/bin/uv
	.uv/bin/uv venv --clear --python $(PYTHON) .venv-lowest
	.uv/bin/uv pip install --python .venv-lowest --resolution lowest-direct \
		--requirements pyproject.toml --all-extras --group dev --group docs --editable .
	.venv-lowest/bin/pytest -q $(or $(TESTS),-n 2 --dist worksteal)

# Writes the reference pages from the code, and builds the manual into site/. A broken link fails it.
docs: setup
	$(BIN)/python docs/generate_reference.py
	$(BIN)/mkdocs build

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

setup: .venv/.synced

# uv installs the locked versions. It lives in an environment of its own, which a sync leaves alone.
.uv/bin/uv:
	$(PYTHON) -m venv .uv
	.uv/bin/pip install --quiet uv

.venv/.synced: pyproject.toml uv.lock | .uv/bin/uv
	.uv/bin/uv sync --frozen --all-extras --all-groups --python $(PYTHON)
	touch $@
