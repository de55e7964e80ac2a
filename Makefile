PYTHON ?= python3
VENV ?= .venv
RUN = $(VENV)/bin/python
INSTALLED = $(VENV)/.installed
DEVELOPING = $(VENV)/.developing
# Tests and benchmarks keep their weights and engines apart from the user's own.
CHECKED = VLOC_WEIGHTS=$(CURDIR)/.cache/weights VLOC_CACHE=$(abspath $(VENV))/engine-cache

.PHONY: install demo test lint config bench compare scale stress endurance gpu-check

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
	$(CHECKED) $(RUN) -m pytest $(ARGS)

lint: $(DEVELOPING)
	$(RUN) -m ruff check .
	$(RUN) -m ruff format --check .
	$(RUN) -m mypy

config: $(INSTALLED)
	$(RUN) -m tools.write_config

bench compare scale stress endurance: $(DEVELOPING)
	$(RUN) -m tools.test_assets
	$(CHECKED) $(RUN) -m tools.$@ $(ARGS)

gpu-check: $(DEVELOPING)
	$(RUN) -c "import tensorrt" || $(RUN) -m pip install tensorrt
	$(RUN) -m tools.test_assets
	$(CHECKED) $(RUN) -m pytest -m gpu
	$(CHECKED) $(RUN) -m tools.bench --runtime tensorrt --peer-device cuda
	$(CHECKED) $(RUN) -m tools.bench --runtime cuda --peer-device cuda --only cold
