PYTHON ?= python3
BIN := .venv/bin
# For pusher-bundle. Set here, so that variables of these names in the environment do not count.
PYTHON_VERSION :=
ARCH :=
# Without cached bytecode, each of the tests' many processes would compile the source again.
unexport PYTHONDONTWRITEBYTECODE
# As the rackloop command sets it, for the tests and benchmarks that call the code directly.
export OPENBLAS_NUM_THREADS ?= 1
BENCHMARKS := ingest senders mqtt_senders influxdb pusher devices actuators queries pandas_client commands pages demo \
	jobs_table job_series jobs_import job_aggregation job_energy checks operators models \
	dashboards power job_predictions system_status schedule placement applications power_loop cooling restarts cassandra matrix retention fleet faults \
	soak

.PHONY: run demo services test fuzz lint docs bench pusher-bundle constraints

run: .venv/installed
	$(BIN)/rackloop up $(ARGS)

demo: .venv/installed
	$(BIN)/rackloop demo $(ARGS)

services:
	tests/services/install

# The kernels first, or each worker and each agent would compile them at once.
test: .venv/installed-dev
	$(BIN)/python deploy/compile_kernels.py
	$(BIN)/pytest -q -n 4 --dist loadfile --no-loadscope-reorder $(ARGS)

# ARGS="ROUNDS SEED TARGET..."
fuzz: .venv/installed-dev
	$(BIN)/python -m tests.fuzz $(ARGS)

lint: .venv/installed-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

docs: .venv/installed
	$(BIN)/python docs/make_configuration.py

bench: .venv/installed-dev
	set -e; for name in $(BENCHMARKS); do $(BIN)/python -m benchmarks.$$name; done

pusher-bundle:
	PYTHON="$(PYTHON)" deploy/make-pusher-bundle dist "$(PYTHON_VERSION)" "$(ARCH)"

# Pins whatever .venv holds.
constraints:
	pins=$$($(BIN)/pip freeze --exclude-editable) && echo "$$pins" > constraints.txt

# Not $(BIN)/python, which a failed attempt leaves behind.
$(BIN)/pip:
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11))' || \
		{ echo "This needs Python 3.11 or later. Name one, as in: make PYTHON=python3.12"; exit 1; }
	$(PYTHON) -m venv --clear .venv

.venv/installed: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e .
	touch $@

.venv/installed-dev: pyproject.toml constraints.txt | $(BIN)/pip
	$(BIN)/pip install -q --disable-pip-version-check -c constraints.txt -e '.[dev]'
	touch $@ .venv/installed
