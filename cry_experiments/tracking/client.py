"""The connection to MLflow, which follows MLflow's own variables and defaults."""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from urllib.parse import unquote, urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_ALLOW_FILE_STORE
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import path_to_local_sqlite_uri
from mlflow.utils.rest_utils import http_request
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.engine import make_url
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from cry_experiments.common.progress import say
from cry_experiments.common.text import hide_passwords
from cry_experiments.common.waiting import hold_file_lock, with_retried_methods, with_retries
from cry_experiments.tracking.mlflow_internals import create_if_empty, follow_move
from feature_store.errors import InputError, require_extra

DEFAULT_EXPERIMENT = "Default"
STORE = "the tracking store"
_patient = ContextVar("patient", default=False)


@with_retried_methods(STORE)
class _Client(MlflowClient):
    """MLflow repeats no request to a database, and none that creates something on a server."""


def find_local_database() -> Path | None:
    uri = mlflow.get_tracking_uri()
    return Path(make_url(uri).database or "").absolute() if uri.startswith("sqlite:") else None


def local_store_lock() -> AbstractContextManager[object]:
    """One process at a time, where the store is local."""
    database = find_local_database()
    return hold_file_lock(FileLock(f"{database}.lock"), STORE) if database else nullcontext()


@contextmanager
def retrying_outages() -> Iterator[None]:
    """While there is work to lose, requests get MLflow's own minutes of retries."""
    # A file has no outages, and the thread that watches for them would keep workers from being forked.
    with nullcontext() if _patient.get() or find_local_database() else reporting_outages():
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
        if not _patient.get() and (problem := find_connection_problem()):
            raise InputError(problem)
        with local_store_lock():  # two processes that create one database at the same time leave it unusable
            if database := find_local_database():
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


def resolve_experiment_name(asked: str | None) -> str:
    """The experiment asked for, or else the one that MLflow would choose."""
    if asked is None and (chosen := os.environ.get("MLFLOW_EXPERIMENT_ID")):
        try:
            return connect().get_experiment(chosen).name
        except MlflowException as error:
            raise InputError(f"MLFLOW_EXPERIMENT_ID is {chosen}, and there is no such experiment.") from error
    return asked or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT


def get_or_create_experiment(client: MlflowClient, asked: str | None) -> str:
    """Makes the experiment if need be."""
    name = resolve_experiment_name(asked)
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


_SECONDS_TO_ANSWER, _SECONDS_BETWEEN_CHECKS = 5, 3
_SMALL_REQUEST = "/api/2.0/mlflow/experiments/search?max_results=1"


def move_login_out_of_the_address() -> None:
    """MLflow prints its address, and quotes it in errors."""
    address = urlsplit(mlflow.get_tracking_uri())
    if address.scheme.startswith("http") and address.password:
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(address.username or "")
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(address.password)
        mlflow.set_tracking_uri(address._replace(netloc=address.netloc.rpartition("@")[2]).geturl())


def find_connection_problem() -> str | None:
    """What keeps this process from the store, if anything does."""
    uri = mlflow.get_tracking_uri()
    if uri.startswith("http"):
        return _problem_with_server(uri)
    return _problem_with_database(uri) if uri.startswith("postgresql") else None


@contextmanager
def reporting_outages() -> Iterator[None]:
    """Says when the store stops answering and when it is back, because MLflow retries without a word."""
    over = threading.Event()

    def watch() -> None:
        before = None
        while not over.wait(_SECONDS_BETWEEN_CHECKS):
            if (problem := find_connection_problem()) and not before:
                say(f"{problem} The run goes on, and waits some minutes for it when it has results to store.")
            elif before and not problem:
                say("The tracking store answers again.")
            before = problem

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        over.set()


def _problem_with_server(uri: str) -> str | None:
    options = {"max_retries": 0, "timeout": _SECONDS_TO_ANSWER, "raise_on_status": False}
    try:
        status = http_request(get_default_host_creds(uri), _SMALL_REQUEST, "GET", **options).status_code
    except MlflowException:
        return f"No tracking server answers at {hide_passwords(uri)}. Start it, or check MLFLOW_TRACKING_URI."
    advice = {
        401: "wants a login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or correct them.",
        403: "refuses this client. Its --allowed-hosts (CRY_HOST in the stack) must list the name in that address.",
    }
    otherwise = f"answers with the status {status}. Check MLFLOW_TRACKING_URI, and the server's log."
    return None if status == 200 else f"The tracking server at {uri} {advice.get(status, otherwise)}"


def _problem_with_database(uri: str) -> str | None:
    require_extra(driver := make_url(uri).get_driver_name(), "lab", "PostgreSQL")
    patience = {"connect_timeout" if "psycopg" in driver else "timeout": _SECONDS_TO_ANSWER}
    try:
        create_engine(uri, poolclass=NullPool, connect_args=patience).connect().close()
    except OperationalError as error:
        return f"Can't open the tracking store; check MLFLOW_TRACKING_URI. {str(error.orig).splitlines()[0]}"
    return None
