PYTHON ?= python3
# A folder of public data sets, for the measurements: see docs/figures.md.
DATA ?= $(or $(KBL_DATA),data)
BIN := .venv/bin
KBL := $(BIN)/kbl
PYTEST := $(BIN)/pytest --numprocesses 2 --dist worksteal
EXPORTING := tests/serving tests/accelerators tests/test_docs.py
TINY := google/bert_uncased_L-2_H-128_A-2
# The tests start Python many times, and each start would compile what it imports again.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install demo test test-slow test-all test-gpu lint test-wheel test-wheel-oldest test-wheel-newest test-interop test-old-runtime test-tpu-compile bench bench-gpu quality recipes few-labels search

install: .venv/installed

.venv/installed: pyproject.toml constraints.txt bin/kbl
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --constraint constraints.txt --editable ".[tf-keras,keras-nlp,s3,tables,beam,dev]"
	touch $@

demo: install
	rm -rf runs/demo
	$(KBL) pretrain training/data/english.txt --model $(TINY) --steps 20 --batch-size 8 --out runs/demo/pretrained
	$(KBL) finetune classify --model runs/demo/pretrained --train training/data/reviews.tsv --epochs 20 --batch-size 16 --out runs/demo/sentiment
	$(KBL) export runs/demo/sentiment --out saved_models/sentiment
	$(KBL) predict saved_models/sentiment "A warm, clever delight." "Cold food and rude staff."

test: install
	$(PYTEST) -m "not slow"

# In two parts, as TensorFlow never frees what a worker has traced, which would come to 11 GB.
test-slow: install
	$(PYTEST) -m "slow and not exhaustive" $(EXPORTING)
	$(PYTEST) -m "slow and not exhaustive" $(addprefix --ignore=,$(EXPORTING))

test-all: install
	$(PYTEST) --traced

test-gpu: install
	TF_FORCE_GPU_ALLOW_GROWTH=true $(BIN)/pytest --gpu --traced tests/accelerators/test_on_a_gpu.py tests/accelerators/test_compiled.py

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

test-wheel: test-wheel-oldest test-wheel-newest

test-wheel-oldest:
	PYTHON=$(PYTHON) sh tests/installed.sh "tensorflow==2.20.*" "tensorflow-text==2.20.*"

test-wheel-newest:
	PYTHON=$(PYTHON) sh tests/installed.sh
# The peers get an environment of their own, without the package that reports OpenVINO's use.
.venv-peers/installed: benchmarks/peers.txt
	$(PYTHON) -m venv .venv-peers
	.venv-peers/bin/pip install --quiet --requirement $<
	.venv-peers/bin/pip uninstall --quiet --yes openvino-telemetry
	touch $@

test-interop: install .venv-peers/installed
	rm -rf build/interop
	$(BIN)/python -m tests.interop.write_folders build/interop
	.venv-peers/bin/python tests/interop/compare_folders.py build/interop
	$(BIN)/python -m tests.interop.compare_losses .venv-peers/bin/python
	$(BIN)/python -m tests.interop.compare_search .venv-peers/bin/python
	rm -rf build/adapters
	$(BIN)/python -m tests.interop.write_adapters build/adapters
	.venv-peers/bin/python tests/interop/compare_adapters.py build/adapters
	rm -rf build/onnx
	$(BIN)/python -m tests.interop.write_onnx build/onnx
	.venv-peers/bin/python tests/interop/compare_onnx.py build/onnx

.venv-old/installed:
	$(PYTHON) -m venv .venv-old
	.venv-old/bin/pip install --quiet "tensorflow==2.19.*" "tensorflow-text==2.19.*"
	touch $@

test-old-runtime: install .venv-old/installed
	$(BIN)/python -m tests.serving.old_runtime .venv-old/bin/python

.venv-tpu/installed:
	$(PYTHON) -m venv .venv-tpu
	.venv-tpu/bin/pip install --quiet "jax[tpu]==0.10.2"
	touch $@

test-tpu-compile: install .venv-tpu/installed
	$(BIN)/python -m tests.accelerators.tpu_compile .venv-tpu/bin/python

bench: install .venv-peers/installed
	$(BIN)/python -m benchmarks.speed --data $(DATA)

bench-gpu: install .venv-peers/installed
	$(BIN)/python -m benchmarks.gpu --data $(DATA)
	$(BIN)/python -m benchmarks.gpu_answers --data $(DATA)

quality: install .venv-peers/installed
	$(BIN)/python -m benchmarks.quality --data $(DATA)

recipes: install
	$(BIN)/python -m benchmarks.recipes --data $(DATA)

few-labels: install .venv-peers/installed
	$(BIN)/python -m benchmarks.few_labels --data $(DATA)

search: install .venv-peers/installed
	$(BIN)/python -m benchmarks.search --data $(DATA)
