PYTHON ?= python3
BIN := .venv/bin
# Without an NVIDIA GPU, take torch's CPU build: the default one brings gigabytes of CUDA.
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test install lint bench

demo: .venv/.installed
	$(BIN)/biasrecon demo

test: install
	$(BIN)/pytest $(ARGS)

install: .venv/.installed-extras

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

# The first try finds the CPU build where pip already looks, such as a site's own mirror.
.venv/.torch:
	$(PYTHON) -m venv .venv
	[ "$$(uname)" != Linux ] || nvidia-smi -L >/dev/null 2>&1 \
		|| $(BIN)/pip install --quiet 'torch==2.13.0+cpu' 2>/dev/null \
		|| $(BIN)/pip install 'torch>=2.13' --index-url $(TORCH_CPU_INDEX)
	touch $@

.venv/.installed: .venv/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable .
	touch $@

.venv/.installed-extras: .venv/.torch pyproject.toml
	$(BIN)/pip install --quiet --editable '.[postgres,cluster,dicomweb,research,dev]'
	touch $@ .venv/.installed
