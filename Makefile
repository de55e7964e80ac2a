PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python
INSTALLED = $(VENV)/.installed
DEVELOPING = $(VENV)/.developing
# Tests and benchmarks keep their weights and engines apart from the user's own.
CHECKED = VLOC_WEIGHTS=$(CURDIR)/.cache/weights VLOC_CACHE=$(abspath $(VENV))/engine-cache
# The tests run in this many processes, which then leave no core for a library's own threads.
JOBS ?= 2
ONE_THREAD = OMP_NUM_THREADS=1 OPENBLAS_NUM_THREADS=1 MKL_NUM_THREADS=1
JAZZY = .venv-jazzy

.PHONY: install demo test lint config bench compare fit growth scale sfm train-sfm stress endurance gpu-check gpu-kit gpu-check-offline jazzy-check arm-check

install: $(INSTALLED)

$(INSTALLED): setup.py tools/install.py tools/messages.py
	$(PYTHON) -m tools.install $(VENV)
	touch $@

$(DEVELOPING): $(INSTALLED) tools/requirements-dev.txt tools/test_assets.py
	$(PYTHON) -m tools.install $(VENV) --dev
	touch $@

demo: $(INSTALLED)
	$(RUN) -m tools.demo out/demo

test: $(DEVELOPING)
	$(RUN) -m tools.test_assets
	$(CHECKED) $(ONE_THREAD) $(RUN) -m pytest -n $(JOBS) --dist worksteal $(ARGS)

lint: $(DEVELOPING)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

config: $(INSTALLED)
	$(RUN) -m tools.write_config

bench compare fit growth scale sfm stress endurance: $(DEVELOPING)
	$(RUN) -m tools.test_assets
	$(CHECKED) $(RUN) -m tools.$@ $(ARGS)

train-sfm: $(INSTALLED)
	$(ONE_THREAD) $(RUN) -m tools.train_sfm $(ARGS)

$(JAZZY)/.installed: setup.py tools/install.py tools/messages.py
	test -z "$$ROS_DISTRO" || { echo "run this in a shell with no ROS sourced"; exit 1; }
	$(PYTHON) -m tools.install $(JAZZY) --ros jazzy
	$(JAZZY)/bin/python -m pip install --quiet pytest
	$(JAZZY)/bin/python -m tools.messages px4_msgs
	touch $@

jazzy-check: $(JAZZY)/.installed
	$(JAZZY)/bin/python -m tools.test_assets
	$(CHECKED) ROS_PYTHON_CHECK_FIELDS=1 $(JAZZY)/bin/python -m pytest test/test_node*.py test/test_consumers.py $(ARGS)

arm-check: $(INSTALLED)
	$(RUN) -m tools.test_assets
	$(CHECKED) $(RUN) -m tools.arm_check $(ARGS)

gpu-check: $(DEVELOPING)
	$(RUN) -c "import tensorrt" || $(RUN) -m pip install tensorrt
	$(RUN) -m tools.test_assets
	$(CHECKED) $(RUN) -m pytest -m gpu
	$(CHECKED) $(RUN) -m tools.bench --runtime tensorrt --peer-device cuda
	$(CHECKED) $(RUN) -m tools.bench --runtime cuda --peer-device cuda --only cold

gpu-kit: $(DEVELOPING)
	$(RUN) -m tools.test_assets
	$(CHECKED) $(RUN) -m tools.gpu_kit

# With the machine's own Python, and nothing installed.
gpu-check-offline:
	$(PYTHON) -m tools.gpu_check $(ARGS)
