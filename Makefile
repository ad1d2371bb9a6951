PYTHON ?= python$(file < .python-version)
BIN := .venv/bin
RESOLVE := DS_BUILD_OPS=0 $(BIN)/uv pip compile --quiet pyproject.toml

.PHONY: quickstart test test-long lint extras install

quickstart: .venv/.installed
	$(BIN)/eft pipeline experiment=quickstart

test: lint
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow and not long'

test-long: .venv/.installed-dev .venv/fla
	$(BIN)/pytest -n 2 --dist worksteal -m 'not slow and long'

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	PYTHONPATH=. $(BIN)/lint-imports --no-cache

# Each extra must resolve alone and with all the others, also beside the oldest torch. Nothing is installed.
extras: .venv/.installed-dev
	for extra in --extra=kernels --extra=fp8 --extra=policy --extra=algotune --extra=cluster --extra=vllm --all-extras; do \
	    $(RESOLVE) $$extra > /dev/null || exit; \
	done
	echo 'torch==2.11.*' | $(RESOLVE) --extra=kernels --constraints - > /dev/null

install: .venv/.installed

.venv/.installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	DS_BUILD_OPS=0 $(BIN)/pip install -c constraints.txt -e .
	touch $@

.venv/.installed-dev: .venv/.installed
	$(BIN)/pip install -c constraints.txt -e ".[dev,policy,cluster]"
	touch $@

# For the test that runs the GPU's kernels under Triton's interpreter.
.venv/fla: | .venv/.installed
	$(BIN)/pip install --no-deps --no-compile --target $@ fla-core==0.6.2
