PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/pip install --quiet --constraint constraints.txt --editable
CLIENT_FILES = $(filter-out %.typed,$(shell sed -n 's|^"../\(robodata[^"]*\).*|\1|p' client/pyproject.toml))

# Without bytecode, every process that a test starts is slow.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo ui test lint bench constraints

install: .venv/installed

demo: .venv/installed
	$(BIN)/robodata demo

ui: .venv/installed
	$(BIN)/robodata dev

test: .venv/installed-$(if $(ROBODATA_TEST_ALL),dev-all,dev)
	$(BIN)/pytest --numprocesses auto --maxprocesses 4

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --python-version 3.10 --disable-error-code no-any-return $(CLIENT_FILES)
	$(BIN)/lint-imports

bench: .venv/installed-dev-all
	$(BIN)/python -m benchmarks

# Pins what is installed now. Upgrade packages in .venv first.
constraints:
	$(BIN)/pip list --format freeze --exclude-editable --exclude pip --exclude setuptools \
		| sed 's/+.*//' > constraints.txt

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(0 if (3, 11) <= sys.version_info < (3, 15) else "Python 3.11 to 3.14 is needed: make PYTHON=python3.14")'
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) .
	@touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev]'
	@touch $@ .venv/installed

.venv/installed-dev-all: pyproject.toml constraints.txt | $(BIN)/pip
	$(INSTALL) '.[dev-all]'
	@touch $@ .venv/installed .venv/installed-dev
