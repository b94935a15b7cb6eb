PYTHON ?= python3
PROFILE ?= demo
DEVICE ?= auto
CHAPTERS ?= *
# To use an environment of your own, such as conda's: make test BIN=$CONDA_PREFIX/bin
BIN ?= .venv/bin
READY = $(if $(filter .venv/bin,$(BIN)),.venv/installed)
BUILD = $(BIN)/python -m bfm2.book.build

.PHONY: book test publish prose bench study benchmark ship gpu install

book: $(READY)
	$(BUILD) book --profile $(PROFILE) --device $(DEVICE)

test: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/jupyter-book build . --all -W --keep-going -q
	$(BIN)/pytest -q --nbval

publish: $(READY)
	$(BUILD) store --chapters '$(CHAPTERS)'
	$(BUILD) store --chapters '$(CHAPTERS)' --device $(DEVICE) \
		--profile $(patsubst demo,open,$(PROFILE))

prose: $(READY)
	$(BUILD) prose

bench: $(READY)
	$(BIN)/python -m benchmarks --device cpu

study: $(READY)
	$(BIN)/python -m benchmarks --device $(DEVICE) --only recipes solvers pairing

benchmark: $(READY)
	$(BIN)/python -m benchmarks.transfer --device $(DEVICE) $(if $(MINUTES),--minutes $(MINUTES))

ship: $(READY)
	$(BIN)/python -m benchmarks --only bfm2-small

gpu: $(READY)
	$(BIN)/pytest -q -m cuda
	$(BIN)/python -m benchmarks --device cuda

install: $(READY)

.venv/installed: pyproject.toml .ci/constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/pip install -q --no-compile -c .ci/constraints.txt -e '.[test]'
	touch $@
