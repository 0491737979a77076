"""The connection to MLflow, which follows MLflow's own variables and defaults."""

import logging
import os
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from sqlalchemy.engine import make_url

from feature_store.errors import InputError


def local_database() -> Path | None:
    uri = mlflow.get_tracking_uri()
    return Path(make_url(uri).database or "").absolute() if uri.startswith("sqlite:") else None


def exclusively() -> AbstractContextManager[object]:
    """One process at a time, where the store is local."""
    database = local_database()
    return FileLock(f"{database}.lock") if database else nullcontext()


def connect() -> MlflowClient:
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.WARNING)
    with exclusively():  # two processes that create one database at the same time leave it unusable
        return MlflowClient()


def experiment_id(client: MlflowClient, name: str | None) -> str:
    """The named experiment, made if need be, or the one that MLflow would choose."""
    if name is None and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        return chosen
    name = name or os.environ.get("MLFLOW_EXPERIMENT_NAME")
    if not name:
        return "0"
    experiment = client.get_experiment_by_name(name)
    if experiment is None:
        return client.create_experiment(name)
    if experiment.lifecycle_stage != "active":
        raise InputError(f"The experiment '{name}' is deleted. Restore it in MLflow, or choose another name.")
    return experiment.experiment_id
