PYTHON ?= python3
ENTRY ?= tabnet
DATA ?= donateacry
COMPOSE ?= docker compose
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes || echo no)
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
INSTALLED := .venv/.installed
DEV_INSTALLED := .venv/.dev-installed

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export UV_PYTHON_DOWNLOADS := never

.PHONY: run ui app stack test lint reference bench lock

# MLflow alone would choose an old mlruns/ and refuse it, and can't open a store whose making was interrupted.
run: export MLFLOW_TRACKING_URI ?= sqlite:///$(CURDIR)/mlflow.db
run: $(INSTALLED)
	@test -d mlruns || .venv/bin/python -c "from cry_experiments.tracking.client import connect; connect()"
	.venv/bin/mlflow run . -e $(ENTRY) --env-manager local $(ARGS)

ui: $(INSTALLED)
	.venv/bin/cry ui

app: $(INSTALLED)
	.venv/bin/cry app $(MODEL) $(ARGS)

stack:
	$(PYTHON) stack/write_env.py
	chmod a+r stack/databases.sql
	$(COMPOSE) up --build --detach --wait postgres mlflow dashboard app
	$(if $(WORKERS),$(COMPOSE) up --build --detach --scale worker=$(WORKERS) worker)
	@echo "For a client: source client.env"

test: lint
	.venv/bin/pytest --numprocesses auto --maxprocesses 4 --dist loadfile $(ARGS)

lint: $(DEV_INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

reference: $(DEV_INSTALLED)
	.venv/bin/python -m scripts.reference

bench: $(DEV_INSTALLED)
	.venv/bin/python -m benchmarks $(DATA) $(ARGS)

lock:
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) uv
	.venv/bin/python -m scripts.lock $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) uv
	$(if $(filter Linux-no,$(shell uname)-$(CUDA)),$(install_cpu_torch))
	$(call install,.)
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(call install,".[dev]")
	touch $@

PIP_INSTALL := .venv/bin/python -m pip install --constraint constraints.txt --no-compile

# On Linux, PyPI's torch brings 3 GB of CUDA. One that is installed already, or in pip's find-links, needs no download.
define install_cpu_torch
$(PIP_INSTALL) --no-deps --no-index torch 2>/dev/null || $(PIP_INSTALL) --no-deps --index-url $(CPU_TORCH_INDEX) torch \
  || { echo "Could not get torch for the CPU. Add CUDA=yes to take PyPI's, which downloads 3 GB." >&2; exit 1; }
endef

# uv is the quicker, but only pip knows of a mirror in pip's settings.
# Compiling every module takes longer than installing it. Python compiles those that it imports, unless it may keep none.
define install
.venv/bin/uv pip install --python .venv --constraint constraints.txt --editable $(1) || $(PIP_INSTALL) --editable $(1)
$(if $(PYTHONDONTWRITEBYTECODE),.venv/bin/python -m compileall -qq -j0 -x /tests/ .venv/lib cry_experiments feature_store || true)
endef
