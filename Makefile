PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/installed
DEV_INSTALLED := .venv/dev-installed

.PHONY: run test test-slow lint bench pins

run: $(INSTALLED)
	$(BIN)/valuegrid serve $(ARGS)

# tests/conftest.py assigns the groups. ARGS=-n0 runs the tests serially.
test: $(DEV_INSTALLED)
	$(BIN)/pytest --numprocesses auto --dist loadgroup $(ARGS)

test-slow: $(DEV_INSTALLED)
	$(BIN)/pytest -m slow $(ARGS)

lint: $(DEV_INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(DEV_INSTALLED) .peers/installed
	$(BIN)/python -m benchmarks $(ARGS)

# Updates every pin to the newest version that pyproject.toml allows.
pins:
	$(PYTHON) -m venv --clear build/pins
	build/pins/bin/pip install --quiet '.[dev]'
	build/pins/bin/pip freeze --exclude valuegrid > constraints.txt

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable .
	$(BIN)/valuegrid compile
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev]'
	touch $@

.peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .peers
	.peers/bin/pip install --quiet --requirement benchmarks/peers.txt
	touch $@
