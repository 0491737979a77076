"""The connection to MLflow, which follows MLflow's own variables and defaults."""

import logging
import os
import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_ALLOW_FILE_STORE
from mlflow.exceptions import MlflowException
from mlflow.utils.file_utils import path_to_local_sqlite_uri
from sqlalchemy.engine import make_url
from sqlalchemy.exc import SQLAlchemyError

from cry_experiments.common.progress import say
from cry_experiments.common.text import hide_passwords
from cry_experiments.common.waiting import hold_file_lock, with_retried_methods, with_retries
from cry_experiments.tracking.local_store import create_if_empty, follow_move
from cry_experiments.tracking.reachability import connection_problem, move_login_out_of_the_address, reporting_outages
from feature_store.errors import InputError

DEFAULT_EXPERIMENT = "Default"
STORE = "the tracking store"
_patient = ContextVar("patient", default=False)


@with_retried_methods(STORE)
class _Client(MlflowClient):
    """MLflow repeats no request to a database, and none that creates something on a server."""


def local_database() -> Path | None:
    uri = mlflow.get_tracking_uri()
    return Path(make_url(uri).database or "").absolute() if uri.startswith("sqlite:") else None


def local_store_lock() -> AbstractContextManager[object]:
    """One process at a time, where the store is local."""
    database = local_database()
    return hold_file_lock(FileLock(f"{database}.lock"), STORE) if database else nullcontext()


@contextmanager
def retrying_outages() -> Iterator[None]:
    """While there is work to lose, requests get MLflow's own minutes of retries."""
    # A file has no outages, and the thread that watches for them would keep workers from being forked.
    with nullcontext() if _patient.get() or local_database() else reporting_outages():
        token = _patient.set(True)
        try:
            yield
        finally:
            _patient.reset(token)


def connect() -> MlflowClient:
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # what it logs as an error, it raises too
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    try:
        _pass_over_file_store()
        move_login_out_of_the_address()
        if not _patient.get() and (problem := connection_problem()):
            raise InputError(problem)
        with local_store_lock():  # two processes that create one database at the same time leave it unusable
            if database := local_database():
                with_retries(create_if_empty, STORE)(database)
            client = _Client()
            if database:
                with_retries(follow_move, STORE)(database)
            return client
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        cause = hide_passwords(str(error).splitlines()[0])
        raise InputError(f"Can't open the tracking store; check MLFLOW_TRACKING_URI. {cause}") from None


def _pass_over_file_store() -> None:
    """Beside an mlruns/ that an older MLflow wrote, MLflow's default is that folder, which it then refuses."""
    chosen = mlflow.is_tracking_uri_set() or MLFLOW_ALLOW_FILE_STORE.get()
    if not chosen and mlflow.get_tracking_uri().startswith("file:"):
        mlflow.set_tracking_uri(path_to_local_sqlite_uri("mlflow.db"))
        if not Path("mlflow.db").exists():
            say(
                "mlruns/ holds runs of an older MLflow, which stay as they are. New runs go to mlflow.db. "
                "For MLflow's own commands here, set MLFLOW_TRACKING_URI=sqlite:///mlflow.db."
            )


def experiment_name(asked: str | None) -> str:
    """The experiment asked for, or else the one that MLflow would choose."""
    if asked is None and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        try:
            return connect().get_experiment(chosen).name
        except MlflowException as error:
            raise InputError(f"MLFLOW_EXPERIMENT_ID is {chosen}, and there is no such experiment.") from error
    return asked or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT


def experiment_id(client: MlflowClient, asked: str | None) -> str:
    """Makes the experiment if need be."""
    name = experiment_name(asked)
    with local_store_lock():
        if (experiment := client.get_experiment_by_name(name)) is None:
            try:
                return client.create_experiment(name)
            except MlflowException:  # another machine may have been first
                if (experiment := client.get_experiment_by_name(name)) is None:
                    raise
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The experiment '{name}' is deleted. Restore it in MLflow, or choose another with --experiment."
        )
    return experiment.experiment_id
