PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench bench-quick lock chromium screenshot

demo: .venv/.product
	@$(BIN)/berth demo

test: .venv/.tools chromium
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# OPENB is a folder with the openb trace; see docs/performance.md.
bench: .venv/.tools chromium
	$(BIN)/python -m benchmarks $(if $(OPENB),--openb "$(OPENB)") $(if $(TRACES),--traces "$(TRACES)") $(ARGS)

bench-quick:
	$(MAKE) bench ARGS="--part offline --part live --only plain --only all-different --runs 1 --part backlog"

screenshot: .venv/.tools chromium
	$(BIN)/python -m testbed.screenshot docs/report.png

# Finds Chromium on PATH or in CHROMIUM. Failing that, root on Debian gets it from apt.
chromium: .venv/.tools
	@$(BIN)/python -m testbed.browser

lock: .venv/.product
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header \
		pyproject.toml -o requirements.lock
	$(BIN)/uv pip compile --quiet --universal --python-version 3.11 --no-header \
		--group dev --constraint requirements.lock -o requirements-dev.lock

.venv/.product: pyproject.toml requirements.lock
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --requirement requirements.lock
	$(BIN)/pip install --quiet --no-deps --editable .
	@touch $@

.venv/.tools: .venv/.product requirements-dev.lock
	$(BIN)/pip install --quiet --requirement requirements-dev.lock
	@touch $@
