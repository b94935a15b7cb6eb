PROFILE ?= demo
DEVICE ?= auto
CHAPTERS ?= *
# To use an environment of your own, such as conda's: make test BIN=$CONDA_PREFIX/bin
BIN ?= .venv/bin
READY = $(if $(filter .venv/bin,$(BIN)),.venv/installed)
# glibc hands large tensors back to the system, so each step would fault them in again.
KEEP_MEMORY = MALLOC_MMAP_MAX_=0 MALLOC_TRIM_THRESHOLD_=4000000000
BUILD = $(KEEP_MEMORY) $(BIN)/python -m book.scaffolding.build
EXPERIMENT = $(KEEP_MEMORY) $(BIN)/python -m experiments
# Small networks gain little from a second thread, so each core takes files of its own.
PYTEST = $(KEEP_MEMORY) OMP_NUM_THREADS=1 $(BIN)/pytest -q \
	-n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder
# Makes the environment $(1) with Python $(2), or with the interpreter $(3) if given.
VENV = @python=$(or $(3),$$(.ci/find-python $(2))) && "$$python" -m venv --clear $(1)
# If this were set, every kernel and test process would compile torch's source again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: book lint quick test test-node publish prose timings recipes transfer ship
.PHONY: base repair invariance gpu gpu-kit install

book: $(READY)
	$(BUILD) book --profile $(PROFILE) --device $(DEVICE)

lint: $(READY)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy

quick: lint
	$(PYTEST) -m 'not slow and not real_data' tests

test: lint
	$(BIN)/jupyter-book build . --all -W --keep-going -q
	$(PYTEST) --nbval

# The kit and the job, from source, on the older versions that a GPU node has.
test-node: $(READY) .venv-node/installed
	BFM2_NODE_PYTHON=.venv-node/bin/python $(BIN)/pytest -q tests/benchmarks -k node

publish: $(READY)
	$(BUILD) store --chapters '$(CHAPTERS)'
	$(BUILD) store --chapters '$(CHAPTERS)' --device $(DEVICE) \
		--profile $(patsubst demo,open,$(PROFILE))

prose: $(READY)
	$(BUILD) prose

timings: $(READY)
	$(BIN)/python -m benchmarks --device $(patsubst auto,cpu,$(DEVICE))

recipes: $(READY)
	$(EXPERIMENT).recipes --device $(DEVICE)

transfer: $(READY)
	$(EXPERIMENT).transfer --device $(DEVICE) $(if $(MINUTES),--minutes $(MINUTES))

base: $(READY)
	$(EXPERIMENT).base --device $(DEVICE)

repair: $(READY)
	$(EXPERIMENT).repair

invariance: $(READY)
	$(EXPERIMENT).invariance --device $(DEVICE)

ship: $(READY)
	$(EXPERIMENT).ship

gpu: $(READY)
	$(BIN)/python -m benchmarks.gpu --minutes $(or $(MINUTES),60) --out runs/gpu

gpu-kit: $(READY)
	$(BIN)/python -m benchmarks.gpu.packing

install: $(READY)

.venv/pyvenv.cfg: .python-version
	$(call VENV,.venv,$$(cat $<),$(PYTHON))

.venv/installed: .venv/pyvenv.cfg pyproject.toml .ci/constraints.txt
	.venv/bin/pip install -q --no-compile -c .ci/constraints.txt -e '.[test]'
	touch $@

.venv-node/installed: .ci/gpu-node.txt
	$(call VENV,.venv-node,3.12,$(NODE_PYTHON))
	.venv-node/bin/pip install -q --no-compile -r $<
	touch $@
