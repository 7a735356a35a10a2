PYTHON ?= python3
BIN := .venv/$(if $(filter Windows_NT,$(OS)),Scripts,bin)
READY := .venv/.installed
# What never runs on a system is not type-checked for it.
ONLY_LINUX := runner/sandbox/
NOT_WINDOWS := runner/workloads/script/(worker|ways)/|/(forking|fork_safety|template)\.py
ELSEWHERE := runner hydra_plugins qualification examples --follow-imports silent --cache-dir .mypy_cache

.PHONY: sweep ui test test-fast test-extended test-gpu lint bench

sweep: $(READY)
	$(BIN)/python -m runner -m mode=eager,trace,script

ui: $(READY)
	@$(BIN)/torch-matrix ui

test: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m "not extended and not cluster" $(ARGS)

test-extended: $(READY)
	$(BIN)/pytest -n 2 --dist loadfile -m extended $(ARGS)

test-fast: $(READY)
	WITHOUT_TORCH=1 $(BIN)/pytest -n 2 -m "not slow" tests/analysis tests/machine tests/records tests/render tests/scheduling $(ARGS)

# It installs nothing, so that it works without a network. Without .venv, PYTHON must have the dependencies but MLflow.
test-gpu:
	$(if $(wildcard $(READY)),$(BIN)/python,$(PYTHON)) -m qualification $(ARGS)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/mypy --platform darwin $(ELSEWHERE)/darwin --exclude '$(ONLY_LINUX)'
	$(BIN)/mypy --platform win32 $(ELSEWHERE)/win32 --exclude '$(ONLY_LINUX)|$(NOT_WINDOWS)'
	$(BIN)/lint-imports

bench: $(READY)
	$(BIN)/python -m benchmarks $(ARGS)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(None if (3, 10) <= sys.version_info < (3, 14) else "Python 3.10 to 3.13 is needed: make PYTHON=python3.13")'
	test -x $(BIN)/pip || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev,timm,hf,onnx,openvino,genai,ctranslate2,speech,quantize,slurm]"
	touch $@
