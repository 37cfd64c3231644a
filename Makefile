PYTHON ?= python3
VENV ?= .venv
BIN := $(abspath $(VENV))/bin
export PATH := $(BIN):$(PATH)

# A sourced ROS 2 brings its own rclpy. Without one, the wheels on PyPI stand in.
ifdef ROS_DISTRO
VENV_OPTIONS := --system-site-packages
ROS_NUMPY := $(shell $(PYTHON) -c 'import numpy; print(numpy.__version__)' 2>/dev/null)
else
ROS_EXTRA := ,ros
ROS_TESTS := ros-test-msgs
endif

# Where its packages need NumPy 1, as cv_bridge does on Ubuntu 22.04 and 24.04, the pins that need NumPy 2 give way.
ifneq ($(filter 1.%,$(ROS_NUMPY)),)
CONSTRAINTS := sed -E 's/^numpy==.*/numpy<2/; /^(minari|opencv)/d' constraints.txt
else
CONSTRAINTS := cat constraints.txt
endif
INSTALL := "$(BIN)/pip" install --quiet -c $(VENV)/constraints.txt

.PHONY: install train test pytest lint soak bench docs

install: $(VENV)/.install

train: $(VENV)/.train
	ros-offpolicy train $(ARGS)

# Side by side, since mypy alone would leave a core idle.
test: $(VENV)/.test
	$(MAKE) --no-print-directory -j 2 lint pytest

pytest: $(VENV)/.test
	pytest -q -n 4 --dist worksteal $(ARGS)

lint: $(VENV)/.test
	ruff check .
	ruff format --check .
	mypy
	lint-imports

soak: $(VENV)/.test
	pytest -q -p conftest benchmarks/test_soak.py benchmarks/test_tutorial.py

bench: $(VENV)/.train $(VENV)/.sbx
	SBX_PYTHON="$(abspath $(VENV))/sbx/bin/python" python -m benchmarks.speed
	python -m benchmarks.fleet

docs: $(VENV)/.train
	python docs/make_settings.py > docs/settings.md

$(VENV)/.train: setup.py constraints.txt
	@echo "Installing into $(VENV). This takes a few minutes, once."
	$(PYTHON) -m venv $(VENV_OPTIONS) $(VENV)
	$(CONSTRAINTS) > $(VENV)/constraints.txt
	$(INSTALL) -e ".[learner$(ROS_EXTRA)]"
	touch $@

$(VENV)/.install: $(VENV)/.train
	$(INSTALL) -e ".[data,learner,remote,sim,ui$(ROS_EXTRA)]"
	touch $@

$(VENV)/.test: $(VENV)/.train
	$(INSTALL) -e ".[data,encoders,images,learner,remote,sim,test,ui$(ROS_EXTRA)]" $(ROS_TESTS)
	touch $@

# SBX is only a peer for the benchmarks, so it gets an environment of its own.
$(VENV)/.sbx: constraints.txt
	$(PYTHON) -m venv $(VENV)/sbx
	$(VENV)/sbx/bin/pip install --quiet -c constraints.txt sbx-rl
	touch $@
