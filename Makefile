PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
# A file's tests share their fixtures, and each Ray that they start takes every core.
PYTEST := $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test quick lint benchmark wheel reference

demo: .venv/installed
	$(BIN)/fairscale-ray demo --out out/demo

test: .venv/installed
	$(PYTEST)

quick: .venv/installed
	$(PYTEST) -m "not slow"

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: .venv/installed
	$(BIN)/python -m benchmarks

wheel: .venv/installed
	$(BIN)/python -m build --wheel
	$(BIN)/python -m build --wheel --outdir dist/audit-only audit-only

reference: .venv/installed
	$(BIN)/python docs/make_reference.py > docs/study-file.md

.venv/installed: .python-version pyproject.toml constraints.txt
	$(PYTHON) -m venv --clear .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[dev,onnx,transformers]"
	touch $@
