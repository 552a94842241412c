PYTHON ?= python3
BIN := .venv/bin
PYTEST := $(BIN)/pytest -q -n auto --maxprocesses 8

.PHONY: demo test test-slow lint bench

demo: .venv/.installed-base
	$(BIN)/visoc demo

test: .venv/.installed-dev
	$(PYTEST) -m "not slow"

# Uses qemu-user, cross compilers, Chromium, mediamtx, the hub and VISOC_TEST_DATA; each test says what it misses.
test-slow: .venv/.installed-dev .venv/.installed-ray build/opencv4/.installed
	VISOC_OPENCV4=$(CURDIR)/build/opencv4/bin/python $(PYTEST) -m slow

lint: .venv/.installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: .venv/.installed-bench
	$(BIN)/python benchmarks/run.py $(ARGS)

$(BIN)/pip:
	$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "visoc needs Python 3.11 or newer: set PYTHON")'
	$(PYTHON) -m venv .venv

# OpenCV 5 has no Caffe reader, and the two cannot share an environment.
build/opencv4/.installed: | $(BIN)/pip
	$(BIN)/python -m venv $(@D)
	$(@D)/bin/pip install --quiet 'opencv-python-headless<5'
	touch $@

.venv/.installed-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.$(if $(filter base,$*),,[$*])'
	touch $@
