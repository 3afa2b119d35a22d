PYTHON ?= python$(shell cat .python-version)
BIN := .venv/bin
ZOO := $(notdir $(wildcard zoo/*))
PEERS := edgeface_xxs,mobilefacenet_foamliu,eigenfaces
IMPORTED := mobilefacenet_insightface mobilefacenet_foamliu
# The peers in their fastest forms, which get the headline suites alone.
INT8_PEERS = $(call list,edgeface_xxs_dynamic $(foreach name,$(IMPORTED),$(addprefix build/exports/$(name)/$(name)_imported.int8.,onnx tflite)))
HEADLINE := lfw,cfp_fp,lfw@16,dev_pose@profiles,strangers
SUITES := $(HEADLINE),lfw@28,pose,lfw@distance,lfw@identify,dev@strangers,dev_pose@strangers,dev_profiles@strangers,dev@disguised
comma := ,
list = $(subst $() $(),$(comma),$(strip $(1)))

.PHONY: demo test lint lowest engines arm trial reproduce

demo: .venv/installed
	@echo "The demo uses synthetic faces that facelet draws itself. Its figures say nothing about real faces."
	$(BIN)/python train.py experiment=demo out=runs/demo
	$(BIN)/python export.py checkpoint=runs/demo out=exports/demo
	$(BIN)/python eval/accuracy.py model=exports/demo suite=synthetic out=results/demo
	@echo "Those were synthetic faces. To train on real ones, kept in a folder for each person:"
	@echo "  $(BIN)/python train.py data.path=PHOTOS init=zoo/facelet_s minutes=10"

test: .venv/installed
	$(BIN)/pytest -n auto --maxprocesses=4 --dist=worksteal

lint: .venv/installed
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy

# The runtime, at the oldest Python and libraries that pyproject.toml allows.
lowest: .venv/installed
	$(BIN)/pip install -q uv
	$(BIN)/uv venv -q --clear --python 3.12 build/lowest
	$(BIN)/uv pip install -q --python build/lowest --resolution lowest-direct -e ".[serve]"
	$(BIN)/uv pip install -q --python build/lowest pytest
	build/lowest/bin/pytest -q --noconftest tests/test_runtime_alone.py

# The exported files in MediaPipe, OpenVINO and TensorFlow's own interpreter.
engines: .venv/installed
	$(PYTHON) -m venv build/engines
	build/engines/bin/pip install -q mediapipe openvino tensorflow-cpu
	FACELET_ENGINES_PYTHON=$(CURDIR)/build/engines/bin/python $(BIN)/pytest -q tests/export/test_engines.py

# Checks the zoo's outputs on the aarch64 engines. Needs Debian's qemu-user-static.
arm: build/arm64/proc/cpuinfo
	$(BIN)/facelet validate model=$(call list,$(ZOO)) target=qemu $(if $(OUT),out=$(OUT))

# Installs the last commit in four ways outside the checkout, and uses each. It needs 7 GB in the temporary folder.
trial:
	scripts/trial $(PYTHON)

# Measures eval/results/ again from the zoo, then rewrites the tables. Needs the data and peers of docs/data.md.
# BOARD="host=pi@board" adds the ssh target.
reproduce: .venv/installed
	rm -rf build/exports
	for name in $(ZOO); do $(BIN)/facelet export checkpoint=zoo/$$name out=build/exports/$$name || exit; done
	for name in $(IMPORTED); do \
		$(BIN)/facelet export checkpoint=$$name name=$${name}_imported data=celeba_diverse out=build/exports/$$name || exit; done
	rm -rf build/results
	$(BIN)/facelet evaluate model=$(call list,$(ZOO)),$(PEERS) suite=$(SUITES) seconds=0 out=build/results
	$(BIN)/facelet evaluate model=$(INT8_PEERS) suite=$(HEADLINE) seconds=0 out=build/results
	$(BIN)/facelet evaluate model=$(PEERS) suite=lfw mirror=true seconds=0 out=build/results
	$(BIN)/facelet evaluate model=$(call list,$(foreach name,$(ZOO),build/exports/$(name)/$(name).float.onnx)) \
		suite=lfw seconds=0 out=build/results
	for target in local tflite-micro ethos-u; do \
		$(BIN)/facelet validate model=$(call list,$(ZOO)) target=$$target out=build/results || exit; done
	$(if $(BOARD),$(BIN)/facelet validate model=$(call list,$(ZOO)) target=ssh $(BOARD) out=build/results)
	$(MAKE) arm OUT=build/results
	$(BIN)/facelet evaluate model=$(call list,$(ZOO) $(foreach name,$(ZOO),$(addprefix build/exports/$(name)/$(name).float.,onnx tflite))),$(PEERS),$(INT8_PEERS) \
		suite= out=build/results
	$(BIN)/python -m facelet.publish adopt build/results
	$(BIN)/python -m facelet.publish pages

build/arm64/proc/cpuinfo: .venv/installed
	scripts/arm-sysroot build/arm64 $(BIN)/python

.venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -c constraints.txt -e ".[dev]"
	touch $@
