PYTHON ?= python3
BIN := .env/bin

.PHONY: setup demo test lint

setup: .env/ready

demo: .env/ready
	$(BIN)/panoptic-comp demo --out output/demo

test: .env/ready
	$(BIN)/python -m pytest

lint: .env/ready
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# cityscapesscripts is a reference for the tests. The parts that they use need only pyquaternion.
# The tests also run the Triton kernels, in its interpreter. A CUDA build of torch brings its own.
.env/ready: environment.yml pyproject.toml setup.py tools/create_env.py
	$(PYTHON) -m venv .bootstrap
	.bootstrap/bin/pip install --quiet "py-rattler>=0.30,<0.31" pyyaml
	.bootstrap/bin/python tools/create_env.py environment.yml .env
	$(BIN)/python -m pip install --quiet --no-deps --no-build-isolation -e .
	$(BIN)/python -m pip install --quiet --no-deps cityscapesscripts pyquaternion
	$(BIN)/python -m pip install --quiet onnx "onnxruntime>=1.25" "onnxscript>=0.7"
	$(BIN)/python -m pip install --quiet --no-deps \
		'triton; sys_platform == "linux" and platform_machine == "x86_64"'
	touch $@
