PYTHON ?= python3
BIN := .venv/bin
STAMP := .venv/.installed
PIP := $(BIN)/python -m pip --disable-pip-version-check

.PHONY: setup test acceptance lint demo bench lock manifests dist

setup: $(STAMP)

$(STAMP): requirements.lock pyproject.toml
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || { \
		echo "drainlog needs Python 3.11 or newer, which $(PYTHON) is not. Name one: make PYTHON=python3.11" >&2; exit 1; }
	$(PIP) --version >/dev/null 2>&1 || $(PYTHON) -m venv .venv
	$(PIP) install --quiet --require-hashes -r requirements.lock
	$(PIP) install --quiet --no-deps --no-build-isolation --editable .
	$(BIN)/python -m compileall -q service
	touch $@

# More workers than a small machine has cores: the tests on real servers mostly wait.
# They start drainlog hundreds of times, and without bytecode each start would compile what has been edited.
test: setup
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 3 --dist worksteal

# Needs root.
acceptance: setup
	$(BIN)/python -m acceptance

lint: setup
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

demo: setup
	$(BIN)/drainlog demo

bench: setup
	$(PIP) install --quiet --require-hashes -r requirements-bench.lock
	$(BIN)/python -m benchmarks

manifests: setup
	$(BIN)/python -m deploy.render

dist: setup
	rm -rf dist
	$(BIN)/python -m deploy.dist

# Needs uv on PATH.
lock:
	uv pip compile --universal --python-version 3.11 --generate-hashes --extra aws --extra dev --no-header --quiet \
		pyproject.toml --output-file requirements.lock
	uv pip compile --universal --python-version 3.11 --generate-hashes --extra bench --no-header --quiet \
		--constraint requirements.lock pyproject.toml --output-file requirements-bench.lock
	uv pip compile --universal --python-version 3.11 --generate-hashes --extra aws --no-header --no-annotate --quiet \
		--constraint requirements.lock pyproject.toml --output-file deploy/requirements.lock
