PYTHON ?= python3
BIN := .venv/bin
export PATH := $(CURDIR)/$(BIN):$(PATH)

.PHONY: install demo test test-slow test-all test-null-gpu test-gpu lint generate picture bench pins

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 10) and "perjoule needs Python 3.10 or newer: make PYTHON=...")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.[dev]'
	$(BIN)/perjoule doctor --fetch-jube
	touch $@

demo: install
	$(BIN)/perjoule run gpt2 -p batch_size=2,4

# One test process more than the two cores of a small machine, since many tests wait on Slurm or a sensor.
PYTEST := $(BIN)/python -m pytest --numprocesses 3 --dist loadgroup

test: install
	$(PYTEST) -m 'not gpu and not null_gpu and not slow'

test-slow: install
	$(PYTEST) -m 'not gpu and slow'

test-all: install
	$(PYTEST)

# Compiling keeps a core busy, so two processes are enough.
test-null-gpu: install
	$(BIN)/python -m pytest --numprocesses 2 -m null_gpu

test-gpu: install
	$(BIN)/python -m pytest -m gpu -rP

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(BIN)/python tools/import_circles.py
	$(BIN)/python tools/readability.py

# The parts of JUBE's scripts and the reference pages that repeat a declaration.
generate: install
	$(BIN)/python tools/generate.py

# Needs Chromium.
picture: install
	$(BIN)/python tools/picture.py

bench: install
	$(BIN)/python tests/bench/energy.py
	$(BIN)/python tests/bench/step.py
	$(BIN)/python tests/bench/step.py --workload llama --model-config HuggingFaceTB/SmolLM2-135M-Instruct --max-len 1024
	$(BIN)/python tests/bench/null_gpu.py
	$(BIN)/python tests/bench/fine_tuning.py
	$(BIN)/python tests/bench/resnet.py
	$(BIN)/python tests/bench/serving.py
	$(BIN)/python tests/bench/track.py
	$(BIN)/python tests/bench/policy.py
	$(BIN)/python tests/bench/tuner.py
	$(BIN)/python tests/bench/report.py
	$(BIN)/python tests/bench/watch.py
	$(BIN)/python tests/bench/health.py
	$(BIN)/python tests/bench/plan.py
	$(BIN)/python tests/bench/tender.py
	$(BIN)/python tests/bench/real.py
	$(BIN)/python tests/bench/jobs.py

# Needs uv.
pins:
	echo torch==2.13.0 | uv pip compile --quiet pyproject.toml --all-extras --universal --python-version 3.10 \
		--constraint - --no-annotate --custom-compile-command 'make pins' --output-file constraints.txt
