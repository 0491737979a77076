PYTHON ?= python3
ENTRY ?= tabnet
DATA ?= donateacry
COMPOSE ?= docker compose
INSTALLED := .venv/.installed

export PATH := $(CURDIR)/.venv/bin:$(PATH)
export MLFLOW_DISABLE_TELEMETRY := true

.PHONY: run ui app stack test lint reference bench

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

lint: $(INSTALLED)
	.venv/bin/ruff check .
	.venv/bin/ruff format --check .
	.venv/bin/mypy
	.venv/bin/lint-imports

reference: $(INSTALLED)
	.venv/bin/python -m scripts.reference

bench: $(INSTALLED)
	.venv/bin/python -m benchmarks $(DATA) $(ARGS)

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	.venv/bin/python -m pip install --constraint constraints.txt --editable ".[dev]"
	touch $@
