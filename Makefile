PYTHON ?= python3
BIN := .venv/bin
RUN := runs/demo-$(shell date +%Y%m%d-%H%M%S)

# It takes a third off compiling, which is most of the tests' time, and slows the code by a fifth.
QUICK_COMPILING := --xla_cpu_use_fusion_emitters=false --xla_backend_optimization_level=1

.PHONY: demo test pytest lint install

demo: install
	$(BIN)/magpilot train west-xpoint-evolve --out $(RUN)
	$(BIN)/magpilot report $(RUN)

test: install
	$(MAKE) --jobs 2 pytest lint

pytest: install
	XLA_FLAGS='$(QUICK_COMPILING)' $(BIN)/pytest --numprocesses 2 --dist loadfile --no-loadscope-reorder

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --no-compile --constraint constraints.txt --editable '.[dev]'
	touch $@
