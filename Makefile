PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

.PHONY: demo test lint benchmark model

demo: $(VENV)/.base
	@$(BIN)/stemline listen & listener=$$!; $(BIN)/stemline run & daemon=$$!; \
	trap 'kill $$daemon 2>/dev/null; wait $$daemon; exit $$?' INT TERM; trap 'kill $$listener 2>/dev/null' EXIT; wait $$daemon

test: $(VENV)/.dev
	$(BIN)/pytest --numprocesses 3 --dist worksteal

lint: $(VENV)/.dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

benchmark: $(VENV)/.base
	$(BIN)/python benchmarks/speed

model: $(VENV)/.dev
	$(BIN)/stemline train simulator --steps 50500 --out stemline/detect/stem.onnx

$(VENV)/.base: pyproject.toml
	$(PYTHON) -m venv $(VENV)
	$(BIN)/pip install -e .
	touch $@

$(VENV)/.dev: $(VENV)/.base
	$(BIN)/pip install -e '.[dev]'
	touch $@
