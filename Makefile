PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
DEMO := runs/demo

# Without stored bytecode, each process that a test starts spends seconds compiling Python.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test lint

install: .venv/installed

.venv/installed: requirements.txt pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet uv
	$(BIN)/uv pip install --quiet --compile-bytecode --python $(BIN)/python --constraint requirements.txt \
		--editable ".[export,tfds,dev]"
	touch $@

demo: install
	$(BIN)/ssod train --workdir=$(DEMO) --config.train.steps=300 --config.data.image_size=192 $(FLAGS)
	$(BIN)/ssod evaluate $(DEMO) --split=test
	$(BIN)/python -m ssod_jax.data.scenes runs/scenes
	$(BIN)/ssod predict $(DEMO) runs/scenes --out=$(DEMO)/pictures --masks
	$(BIN)/ssod report $(DEMO)

test: install
	$(BIN)/pytest --numprocesses=2 --dist=loadfile --no-loadscope-reorder --durations=10

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
