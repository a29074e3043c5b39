PYTHON ?= python3
VENV ?= .venv
BIN := $(VENV)/bin

# The newest CUDA major version that the driver supports, as the name of an extra; empty without a usable driver.
CUDA := $(shell nvidia-smi 2>/dev/null | sed -n 's/.*CUDA.* Version: *\([0-9]*\).*/\1/p' | \
	awk '$$1 >= 13 { print "cuda13"; exit } $$1 == 12 { print "cuda12" }')
# CUDA 13 supports no card before compute capability 7.5.
ifneq ($(and $(CUDA),$(shell nvidia-smi -i 0 --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | awk '$$1 + 0 > 0 && $$1 < 7.5')),)
CUDA := cuda12
endif
comma := ,
# dbt and mypy need different versions of pathspec, so dbt has a folder of its own. dbt 1.12 downloads a binary as it installs.
DBT := 'dbt-duckdb>=1.12,<2' 'dbt-core>=1.11,<1.12' 'duckdb>=2.0.1,<2.1'
RUN_EXTRAS := bench,report$(if $(CUDA),$(comma)$(CUDA))
DEV_EXTRAS := dev,nvrtc$(if $(CUDA),$(comma)$(CUDA))

# Hundreds of tests start a process. Bytecode is made once, on import, for the few installed modules that they use.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: demo bench test pytest test-gpu sanitize lint

demo: $(VENV)/.run$(CUDA)
	$(BIN)/massively-duck demo

bench: $(VENV)/.run$(CUDA)
	$(BIN)/massively-duck bench $(ARGS)

test: lint pytest

# The NVRTC test compiles what the others generated, so it starts when they have all ended.
pytest: $(VENV)/.dev$(CUDA) $(VENV)/dbt/bin/dbt
	cache=$$(mktemp -d) && trap 'rm -rf "$$cache"' EXIT && \
	$(BIN)/pytest -n auto --kernel-cache="$$cache" --ignore=tests/devices/test_nvrtc.py && \
	$(BIN)/pytest --kernel-cache="$$cache" tests/devices/test_nvrtc.py

test-gpu: $(VENV)/.dev$(CUDA)
	$(BIN)/pytest -m gpu $(ARGS)

# With separate allocations only the last command buffer stays valid and no working memory is reused, and under the sanitizer
# memory is freed late. The tests of those are left out, as are the scripts for the zone-map and auto routes.
SANITIZED := $(BIN)/pytest -m gpu -p tests.separate_allocations $(ARGS) \
	tests/test_sql_cases.py tests/cli/test_tpch.py tests/engine/test_kernel_runs.py tests/engine/test_parameters.py \
	tests/engine/test_top_rows.py \
	-k 'not (zonemap or auto_large or auto_route or a_repeat_plans or do_not_fit or is_freed or streamed_columns)'

sanitize: $(VENV)/.dev$(CUDA)
	compute-sanitizer --tool memcheck --error-exitcode 1 $(SANITIZED)
	compute-sanitizer --tool racecheck --error-exitcode 1 $(SANITIZED)

lint: $(VENV)/.dev$(CUDA)
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.version_info >= (3, 11) or sys.exit("Python 3.11 or later is needed: make PYTHON=python3.12")'
	$(PYTHON) -m venv $(VENV)

$(VENV)/.run$(CUDA): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --editable '.[$(RUN_EXTRAS)]'
	@touch $@

$(VENV)/.dev$(CUDA): pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --editable '.[$(DEV_EXTRAS)]'
	@touch $@

$(VENV)/dbt/bin/dbt: | $(BIN)/pip
	$(BIN)/pip install --quiet --disable-pip-version-check --no-compile --no-warn-conflicts --target $(VENV)/dbt $(DBT)
