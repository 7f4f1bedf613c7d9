PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test bench lock

demo: .venv/.product
	@$(BIN)/berth demo

test: .venv/.tools
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/pytest --numprocesses 2 --dist loadfile $(ARGS)

# OPENB is a folder with the openb trace; see docs/performance.md.
bench: .venv/.tools
	$(BIN)/python -m benchmarks $(if $(OPENB),--openb "$(OPENB)") $(ARGS)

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
