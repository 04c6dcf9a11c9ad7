PYTHON ?= python3
BIN := .venv/bin
# The oldest is requires-python. The newest is the last for which every dependency has a wheel.
OLDEST_PYTHON := 3.11
NEWEST_PYTHON := 3.14
CUDA_PYTHON := 3.12
UV := $(BIN)/uv --quiet
# pytest runs one worker on each core, so idle BLAS threads would only spin.
ONE_BLAS_THREAD := OPENBLAS_NUM_THREADS=1 OMP_NUM_THREADS=1

.PHONY: demo docs test test-slow test-oldest test-newest test-cuda budgets

demo: .venv/base
	$(BIN)/lsbh demo

# Every warning is an error. --fresh-env checks the links of unchanged pages too.
docs: .venv/docs
	$(BIN)/sphinx-build --quiet --fail-on-warning --fresh-env --conf-dir docs . site
	cp site/README.html site/index.html

test: .venv/dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports
	$(ONE_BLAS_THREAD) $(BIN)/pytest -q -n auto -m "not slow"

test-slow: .venv/dev
	$(ONE_BLAS_THREAD) $(BIN)/pytest -q -n auto -m slow

# Each environment has its own kernel cache, since numba discards one that another numba version wrote.
test-oldest test-newest: test-%: .venv-%/ready
	$(ONE_BLAS_THREAD) NUMBA_CACHE_DIR=$(CURDIR)/.venv-$*/numba .venv-$*/bin/pytest -q -n auto -m "not slow"

# Needs no GPU.
test-cuda: .venv-cuda/ready
	.venv-cuda/bin/pytest -q tests/cuda

# Needs no GPU. Options: make budgets BUDGET_OPTIONS="--job wide --lines"
budgets: .venv-cuda/ready
	.venv-cuda/bin/python -m bench.budgets $(BUDGET_OPTIONS)

# The lower bound of every dependency in pyproject.toml.
.venv-oldest/ready: .venv/dev
	$(UV) venv --clear --python "$$(sh .ci/find-python.sh $(OLDEST_PYTHON))" $(@D)
	$(UV) pip install --python $(@D) --resolution lowest-direct --only-binary :all: --no-binary lsbh-gpu \
		-r pyproject.toml --extra anndata --extra parquet --extra dask --extra test -e .
	touch $@

.venv-newest/ready: .venv/dev
	$(UV) venv --clear --python "$$(sh .ci/find-python.sh $(NEWEST_PYTHON))" $(@D)
	$(UV) pip install --python $(@D) -e ".[anndata,parquet,dask,test]"
	touch $@

.venv-cuda/ready: .venv/dev
	$(UV) venv --clear --python "$$(sh .ci/find-python.sh $(CUDA_PYTHON))" $(@D)
	$(UV) pip install --python $(@D) -e ".[test-cuda]"
	touch $@

.venv/base: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install -q -e .
	touch $@

# Each of these targets adds the extra of that name.
.venv/dev .venv/docs .venv/bench: .venv/base
	$(BIN)/pip install -q -e ".[$(@F)]"
	touch $@
