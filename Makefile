# Every target sets up what it needs in .venv.
PYTHON ?= python3
BIN := .venv/bin

.PHONY: demo test test-torch test-nvidia test-sim test-long conformance lint format docs bench gpu-check

demo: .venv/has-core
	$(BIN)/python examples/transformer_block.py

test: .venv/has-test
	$(BIN)/lit --succinct --verbose test/lit
	$(BIN)/pytest --quiet --numprocesses auto

# These need PyTorch, which is a download of some GB on most machines, so they are not part of `make test`.
test-torch: .venv/has-test-torch
	$(BIN)/pytest --quiet --numprocesses auto test/pytorch

# NCCL's and NVSHMEM's headers come in wheels of 700 MB.
test-nvidia: .venv/has-test-nvidia
	$(BIN)/pytest --quiet test/distributed/nvidia/test_standins.py

# The op, custom-op and random-graph tests again, on the simulator, with every kernel assembled by ptxas.
ON_ANY_DEVICE := test/frontend test/gpu test/library test/passes test/engine/test_random_graphs.py
test-sim: .venv/has-test
	$(BIN)/pytest --quiet --numprocesses auto --device sim --assemble -m "" $(ON_ANY_DEVICE)

test-long: .venv/has-test-torch
	$(BIN)/pytest --quiet --numprocesses auto -m long
	$(BIN)/pytest --quiet --numprocesses auto -m long test/pytorch

# ONNX's node tests. For example: make conformance ARGS="--device sim conv"
conformance: .venv/has-core
	PYTHONPATH=test $(BIN)/python -P -m conformance $(ARGS)

lint: .venv/has-test-torch .venv/has-lint
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/pyright
	$(BIN)/lint-imports

format: .venv/has-lint
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

docs: .venv/has-core
	$(BIN)/python -m fusile.tools.reference docs/reference

# For example: make bench ARGS="--only targets". benchmarks/chart.py draws the results.
bench: .venv/has-bench
	$(BIN)/python benchmarks/run.py --json build/bench.json $(ARGS)

# For a machine with a GPU. With PYTHON given, it uses that as it is, and installs nothing.
OUT ?= build/gpu-check
OWN_VENV := $(filter file,$(origin PYTHON))
gpu-check: $(if $(OWN_VENV),.venv/has-test-torch .venv/has-test-nvidia)
	$(if $(OWN_VENV),$(BIN)/python,$(PYTHON)) benchmarks/gpu_check.py --out $(OUT) test/runtime $(ON_ANY_DEVICE)

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-core: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	@touch $@

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[$*]'
	@touch $@
