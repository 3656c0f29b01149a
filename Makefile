# Each target sets up what it needs in .venv. None needs a system ffmpeg, except for torchcodec.
PYTHON ?= python3
TORCH ?= torch==2.13.0
PARTS ?= recipes speed large_sources fidelity remote scale hardware
BIN := .venv/bin
MOTO := .venv-moto
BENCH := .venv-bench
LEROBOT := .venv-lerobot
# Some wheels would load the system's C++ library first, which is too old for conda-forge's builds.
LEROBOT_PYTHON := LD_PRELOAD=$(CURDIR)/$(LEROBOT)/lib/libstdc++.so.6 HF_HUB_OFFLINE=1 $(LEROBOT)/bin/python
export MOTO_PYTHON := $(CURDIR)/$(MOTO)/bin/python

.PHONY: demo test test-slow test-lerobot lint docs bench bench-robots test-oldest

demo: .venv/has-torch
	$(BIN)/framestore build data_samples demo.store --size 48
	$(BIN)/framestore inspect demo.store --stripes 8
	$(BIN)/python examples/demo.py demo.store

test: .venv/has-dev
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m "not slow"

test-slow: .venv/has-dev $(MOTO)/ready
	$(BIN)/pytest -q -n auto --maxprocesses 8 -m slow

test-lerobot: $(LEROBOT)/ready
	$(LEROBOT_PYTHON) -m pytest -q tests/lerobot tests/augment tests/recipes

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/lint-imports --no-cache
	$(BIN)/mypy

docs: .venv/has-torch
	$(BIN)/python docs/make_api.py

bench: $(BENCH)/ready
	for part in $(PARTS); do $(BENCH)/bin/python -m benchmarks.$$part "$${VIDEOS:?give a folder of videos}" $(OPTIONS) || exit; done
export VIDEOS

bench-robots: $(LEROBOT)/ready
	$(LEROBOT_PYTHON) -m benchmarks.robots "$${ROBOTS:?give the folder of a LeRobot data set}" $(OPTIONS)
export ROBOTS

# The tests, MXNet's among them, on the lowest versions that pyproject.toml allows. Needs Python 3.11.
test-oldest: $(MOTO)/ready
	$(PYTHON) -m venv .venv-oldest
	.venv-oldest/bin/pip install -q $$($(PYTHON) .ci/oldest.py) mxnet==1.9.1 -e '.[test]'
	.venv-oldest/bin/pytest -q -n auto --maxprocesses 8 \
		-k "not (lightning or accelerate or hugging_faces_trainer or torchcodec or decords)"

# The tests' S3 server. It lives apart, since its boto3 and s3fs want different botocores.
$(MOTO)/ready:
	$(PYTHON) -m venv $(MOTO)
	$(MOTO)/bin/pip install -q 'moto[s3]>=5.0.15' flask flask-cors
	touch $@

# The peers at their newest, with the torch that they were built for: several GB, with CUDA.
$(BENCH)/ready: pyproject.toml
	$(PYTHON) -m venv $(BENCH)
	$(BENCH)/bin/pip install -q -e '.[bench]'
	touch $@

# lerobot needs Python 3.12, and a torch, torchvision and torchcodec that were built for each other.
$(LEROBOT)/bin/python:
	@command -v micromamba >/dev/null || { echo "This needs micromamba on the PATH. Install it first." >&2; exit 1; }
	micromamba create -q -y -p $(CURDIR)/$(LEROBOT) --override-channels -c conda-forge \
		python=3.12 'pytorch=*=cpu*' 'torchvision=*=cpu*' 'torchcodec=*=cpu*' pip

$(LEROBOT)/ready: pyproject.toml | $(LEROBOT)/bin/python
	$(LEROBOT)/bin/pip install -q -e . pytest hypothesis \
		'datasets>=4.8,<6' 'av>=15,<16' 'draccus>=0.11.6,<0.12' 'opencv-python-headless<4.15' \
		'huggingface-hub>=1.31,<3' einops gymnasium safetensors termcolor jsonlines accelerate deepdiff requests \
		transformers qwen-vl-utils
	$(LEROBOT)/bin/pip install -q --no-deps lerobot==0.7.1
	touch $@

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/has-%: pyproject.toml | $(BIN)/python
	$(BIN)/pip install -q '$(TORCH)' -e '.[$*]'
	touch $@
