# `make bench` and `make test` build .venv from pinned versions. With PYTHON=... they use that
# environment instead and add only what it lacks, so its torch stays as it is.
ifeq ($(origin PYTHON),command line)
READY := build/ready-$(shell $(PYTHON) -c 'import sys, zlib; print(zlib.crc32(sys.prefix.encode()))')
PINS :=
else
PYTHON := .venv/bin/python
READY := .venv/ready$(shell python3 scripts/install.py --stamp)
PINS := --pinned
endif
INSTALL = $(PYTHON) scripts/install.py $(PINS)
METRICBENCH = $(PYTHON) -m metricbench

BASE ?= HEAD

.PHONY: bench bytecode check calibrate history-check manual-check microbench gpu-check install-check assert-check scale-check versions-check backends-check test quick lint types tree

bench: bytecode
	@$(METRICBENCH) run $(CONFIG) $(ARGS)

check: bytecode
	$(METRICBENCH) check $(CONFIG) --base "$(BASE)" $(ARGS)

calibrate: $(READY)
	$(PYTHON) -m tests.checks.calibration $(ARGS)

history-check: bytecode
	$(PYTHON) tests/checks/history.py $(ARGS)

manual-check: $(READY)-dev bytecode
	$(PYTHON) -m tests.checks.manual $(ARGS)

microbench: $(READY)-dev
	$(PYTHON) -m pytest tests/benchmarks --benchmark-only -q $(ARGS)

# Installs nothing, so it also runs where there is no network.
gpu-check:
	$(PYTHON) tests/checks/gpu.py $(ARGS)

install-check: $(READY)
	$(PYTHON) tests/checks/install.py $(ARGS)

assert-check: bytecode
	$(PYTHON) tests/checks/assertion.py

scale-check: $(READY)
	$(PYTHON) tests/checks/scale.py

versions-check:
	python3 tests/checks/versions.py $(ARGS)

backends-check:
	python3 tests/checks/backends.py $(ARGS)

test: lint types bytecode
	$(PYTHON) -m pytest -n 2 --dist loadfile -q $(ARGS)

quick: lint types
	$(PYTHON) -m pytest -n 2 --dist loadfile -q --quick $(ARGS)

lint: $(READY)-dev tree
	$(PYTHON) -m ruff check .
	$(PYTHON) -m ruff format --check .
	PYTHONPATH=build/tree $(PYTHON) -c 'from importlinter.cli import lint_imports_command as main; main()' --no-cache

types: $(READY)-dev tree
	MYPYPATH=build/tree $(PYTHON) -m mypy -p metricbench -m scripts.install -m scripts.install_horovod

# Every rank imports the implementations, and would compile them anew where Python is told to cache nothing.
bytecode: $(READY)
	@$(PYTHON) -m compileall -q harness impls configs

# mypy and import-linter cannot follow setuptools' package-dir, so they read links under the installed names.
tree:
	rm -rf build/tree && mkdir -p build/tree
	cp -rs "$(CURDIR)/harness" build/tree/metricbench
	cp -rs "$(CURDIR)/impls" "$(CURDIR)/configs" build/tree/metricbench/

$(READY): pyproject.toml .ci/constraints.txt
	@$(if $(PINS),test -x $(PYTHON) || python3 -m venv .venv)
	@$(if $(PINS),rm -f .venv/ready*)
	$(INSTALL) torcheval
	@mkdir -p $(@D) && touch $@

$(READY)-dev: $(READY)
	$(INSTALL) torcheval nvrtc dev
	touch $@
