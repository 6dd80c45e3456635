PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin
PIP := $(BIN)/pip install --quiet --constraint requirements.lock
TORCH := $(shell grep ^torch== requirements.lock)
TORCH_CPU_INDEX ?= https://download.pytorch.org/whl/cpu

.PHONY: demo test install lint bench gpu-check torch picture lock

demo: $(VENV)/.installed
	$(BIN)/biasrecon demo

test: install
	$(BIN)/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

install: $(VENV)/.installed-extras

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: install
	$(BIN)/python -m benchmarks.speed $(ARGS)

# It installs nothing: without the environment, it takes PYTHON as it is.
gpu-check:
	$(if $(wildcard $(BIN)/python),$(BIN)/python,$(PYTHON)) -m benchmarks.gpu_check

# Makes the environment, with the build of torch that suits this machine.
torch: $(VENV)/.torch

# The README's picture.
picture: $(VENV)/.installed
	folder=$$(mktemp -d) && $(BIN)/biasrecon demo --output $$folder \
		&& install -m 644 $$folder/*/before-after.png docs/ && rm -r $$folder

# Pins the newest versions that pyproject.toml allows. Change torch's line by hand.
lock:
	rm -rf build/lock
	$(MAKE) torch VENV=build/lock
	build/lock/bin/pip install --quiet --no-compile '.[postgres,cluster,research,dev]'
	build/lock/bin/pip list --format freeze --exclude biasrecon --exclude pip --exclude setuptools \
		| sed -E 's/\+.*//; /^(nvidia|cuda|triton)/d' > requirements.lock
	rm -rf build/lock

# Without an NVIDIA GPU, take torch's CPU build: the default one brings gigabytes of CUDA.
# The first try finds it where pip already looks, such as a site's own mirror.
$(VENV)/.torch:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "BiasRecon needs Python 3.11 or later: run make with PYTHON=python3.11")'
	$(PYTHON) -m venv $(VENV)
	[ "$$(uname)" != Linux ] || nvidia-smi -L >/dev/null 2>&1 \
		|| $(BIN)/pip install --quiet --no-deps '$(TORCH)+cpu' 2>/dev/null \
		|| $(BIN)/pip install --no-deps '$(TORCH)' --index-url $(TORCH_CPU_INDEX)
	touch $@

$(VENV)/.installed: $(VENV)/.torch pyproject.toml requirements.lock
	$(PIP) --editable .
	touch $@

$(VENV)/.installed-extras: $(VENV)/.torch pyproject.toml requirements.lock
	$(PIP) --editable '.[postgres,cluster,research,dev]'
	touch $@ $(VENV)/.installed
