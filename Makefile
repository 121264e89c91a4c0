# Each target makes its own virtual environment, and builds the extension into place.

PYTHON ?= python3
VENV ?= .venv
BIN = $(VENV)/bin
KERNELS = $(shell find sklearn_seqhmm/_kernels -name '*.pyx' -o -name '*.pxd')
BUILD_INPUTS = setup.py pyproject.toml $(KERNELS) $(VENV)/with-build
DEPENDENCIES = $$($(BIN)/python .ci/list_dependencies.py)
LEVELS = $$($(BIN)/python -c "from sklearn_seqhmm._kernels import AVAILABLE; print(*AVAILABLE)")

.PRECIOUS: $(VENV)/with-%
.PHONY: demo test lint doc benchmark sanitize packages portable arm no-gil clean

demo: $(VENV)/built-demo
	$(BIN)/python examples/demo.py $(if $(DATA),"$(DATA)") $(if $(RATE),--sample-rate $(RATE)) $(if $(LABEL),--label $(LABEL))

test: $(VENV)/built $(VENV)/with-test
	$(BIN)/python -m pytest -q -n 2
	set -e; for level in $(LEVELS); do \
		echo "Kernels at CPU level $$level"; \
		SEQHMM_CPU_LEVEL=$$level $(BIN)/python -m pytest -q -n 2 tests/kernels; \
	done

lint: $(VENV)/built $(VENV)/with-lint
	$(BIN)/ruff check --no-cache
	$(BIN)/ruff format --check
	PATH="$(BIN):$$PATH" cython-lint $(KERNELS)
	$(BIN)/mypy

doc: $(VENV)/built $(VENV)/with-doc
	$(BIN)/sphinx-build -W --keep-going -q -b html doc doc/_build/html
	$(BIN)/sphinx-build -W -q -b doctest -D plot_gallery=0 doc doc/_build/doctest

# dynamax requires dm-tree, which has no build for Python 3.15. Its recursions do not use it.
benchmark: $(VENV)/built $(VENV)/with-benchmark
	$(BIN)/pip install -q --no-deps "dynamax>=1.0.3"
	$(BIN)/python -m benchmarks.speed $(if $(SEED),--seed $(SEED))

sanitize packages portable arm no-gil:
	PYTHON=$(PYTHON) bash .ci/$@

clean:
	rm -rf $(VENV) build dist *.egg-info doc/_build doc/auto_examples doc/generated
	find sklearn_seqhmm -name "*.so" -delete

$(BIN)/pip:
	$(PYTHON) -m venv $(VENV)

# $(call build,LEVELS,PIP_ARGUMENTS): compile what is out of date, while pip installs the dependencies.
# setup.py runs directly because pip hides its progress. Without build isolation, the
# editable install then reuses its products.
define build
	@echo "Installing the dependencies, and compiling the kernels (CPU levels: $(or $(1),all))."
	@$(BIN)/pip install -q $(DEPENDENCIES) $(2) & \
		SEQHMM_BUILD_LEVELS=$(1) $(BIN)/python setup.py -q build_ext --inplace; \
		status=$$?; wait $$! && exit $$status
	SEQHMM_BUILD_LEVELS=$(1) $(BIN)/pip install -q --no-build-isolation --editable .
endef

$(VENV)/built: $(BUILD_INPUTS)
	$(call build,$(SEQHMM_BUILD_LEVELS))
	touch $@

# The demo needs only this CPU's level, and the audio group.
$(VENV)/built-demo: $(BUILD_INPUTS)
	$(call build,native,--group audio)
	touch $@

$(VENV)/with-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install -q --group $*
	touch $@
