PYTHON ?= python3
ENTRY ?= tabnet
DATA ?= donateacry
COMPOSE ?= docker compose
CUDA ?= $(shell nvidia-smi -L >/dev/null 2>&1 && echo yes || echo no)
CPU_TORCH_INDEX ?= https://download.pytorch.org/whl/cpu
INSTALLED := .venv/.installed
DEV_INSTALLED := .venv/.dev-installed
PIP_INSTALL := .venv/bin/python -m pip install --constraint constraints.txt --no-compile
UV_INSTALL := .venv/bin/uv pip install --constraint constraints.txt --python .venv

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true
export UV_PYTHON_DOWNLOADS := never
# Installing compiles nothing, which saves most of its time. So Python must keep what it compiles on import.
unexport PYTHONDONTWRITEBYTECODE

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

# uv is the quicker, but only pip knows of a mirror or a certificate in pip's settings.
$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(PIP_INSTALL) uv
ifeq ($(shell uname)-$(CUDA),Linux-no)
# PyPI's torch brings 3 GB of CUDA. One that is installed already, or in pip's find-links, needs no download.
	$(PIP_INSTALL) --no-deps --no-index torch 2>/dev/null \
	  || $(PIP_INSTALL) --no-deps --index-url $(CPU_TORCH_INDEX) torch \
	  || { echo "Could not get torch for the CPU. Add CUDA=yes to take PyPI's, which downloads 3 GB." >&2; exit 1; }
endif
	$(UV_INSTALL) --editable . || $(PIP_INSTALL) --editable .
	touch $@

$(DEV_INSTALLED): $(INSTALLED)
	$(UV_INSTALL) --editable ".[dev]" || $(PIP_INSTALL) --editable ".[dev]"
	touch $@
