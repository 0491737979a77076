"""The connection to MLflow's tracking store, which follows MLflow's own variables and defaults.

Whether the store answers is found out here in seconds, because MLflow itself retries for minutes.
"""

import logging
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from pathlib import Path
from typing import cast
from urllib.parse import unquote, urlsplit

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.environment_variables import MLFLOW_ALLOW_FILE_STORE
from mlflow.exceptions import MlflowException
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import OperationalError, SQLAlchemyError

from cry_experiments.common.progress import say
from cry_experiments.common.text import hide_passwords
from cry_experiments.common.waiting import hold_file_lock, with_retried_methods, with_retries
from cry_experiments.tracking.mlflow_internals import (
    create_if_empty,
    follow_move,
    path_to_local_sqlite_uri,
    request_status,
)
from feature_store.errors import InputError, require_extra

DEFAULT_EXPERIMENT = "Default"
STORE = "the tracking store"
"""What messages about waiting call the store."""
_SECONDS_TO_ANSWER = 5
_SECONDS_BETWEEN_CHECKS = 3
_SMALL_REQUEST = "/api/2.0/mlflow/experiments/search?max_results=1"

_waits_for_outages = ContextVar("waits_for_outages", default=False)


@with_retried_methods(STORE)
class _RetryingClient(MlflowClient):
    """A client that repeats what MLflow doesn't: requests to a database, and those that create on a server."""


def connect() -> MlflowClient:
    """Return a client of the tracking store. A local store is created if need be."""
    logging.getLogger("mlflow.store.db.utils").setLevel(logging.CRITICAL)  # what it logs as an error, it raises too
    logging.getLogger("urllib3.connectionpool").setLevel(logging.ERROR)
    try:
        _avoid_file_store()
        _move_login_to_environment()
        if not _waits_for_outages.get():
            problem = find_connection_problem()
            if problem:
                raise InputError(problem)

        database = find_local_database()
        if database is None:
            return _RetryingClient()
        with local_store_lock():  # two processes that create one database at the same time leave it unusable
            with_retries(create_if_empty, STORE)(database)
            client = _RetryingClient()
            with_retries(follow_move, STORE)(database)
            return client
    except (MlflowException, SQLAlchemyError, sqlite3.Error) as error:
        cause = hide_passwords(str(error).splitlines()[0])
        raise InputError(f"Can't open the tracking store; check MLFLOW_TRACKING_URI. {cause}") from None


def has_store() -> bool:
    """Return False if `connect` would create the store. A command that only reads asks first, so as to leave none."""
    _avoid_file_store()
    database = find_local_database()
    return database is None or database.exists()


def require_store(problem: str) -> None:
    """Refuse to look for something in a store that isn't there. `problem` is the message's first sentence."""
    if not has_store():
        raise InputError(
            f"{problem} There is no tracking store at {find_local_database()}. "
            "Go to the folder where the runs were made, or set MLFLOW_TRACKING_URI."
        )


def check_store() -> None:
    """Meet any fault of the store now. A new one is left to its first run, if its folder can be written to."""
    if has_store() or not os.access(cast(Path, find_local_database()).parent, os.W_OK):
        connect()


def locate_store() -> Path | str:
    """Return the store's SQLite file, or else its URI without any password."""
    return find_local_database() or hide_passwords(mlflow.get_tracking_uri())


def resolve_experiment_name(asked: str | None) -> str:
    """Return the name of the experiment asked for, or else of the one that MLflow would choose."""
    experiment_id = os.environ.get("MLFLOW_EXPERIMENT_ID")
    if asked is None and experiment_id:
        try:
            return connect().get_experiment(experiment_id).name
        except MlflowException as error:
            raise InputError(f"MLFLOW_EXPERIMENT_ID is {experiment_id}, and there is no such experiment.") from error
    return asked or os.environ.get("MLFLOW_EXPERIMENT_NAME") or DEFAULT_EXPERIMENT


def get_or_create_experiment(client: MlflowClient, asked: str | None) -> str:
    """Return the id of the experiment that `resolve_experiment_name` names, and create it if need be."""
    name = resolve_experiment_name(asked)
    with local_store_lock():
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            try:
                return client.create_experiment(name)
            except MlflowException:  # another machine may have been first
                experiment = client.get_experiment_by_name(name)
                if experiment is None:
                    raise
    if experiment.lifecycle_stage != "active":
        raise InputError(
            f"The experiment '{name}' is deleted. Restore it in MLflow, or choose another with --experiment."
        )
    return experiment.experiment_id


def find_local_database() -> Path | None:
    """Return the store's SQLite file, or None if the store is of another kind."""
    uri = mlflow.get_tracking_uri()
    if not uri.startswith("sqlite:"):
        return None
    return Path(make_url(uri).database or "").absolute()


def local_store_lock() -> AbstractContextManager[object]:
    """Return a lock that admits one process at a time to a local store. For any other store it does nothing."""
    database = find_local_database()
    return hold_file_lock(FileLock(f"{database}.lock"), STORE) if database else nullcontext()


def find_connection_problem() -> str | None:
    """Return a message on what keeps this process from the store, or None if the store answers."""
    uri = mlflow.get_tracking_uri()
    if uri.startswith("http"):
        return _find_server_problem(uri)
    if uri.startswith("postgresql"):
        return _find_database_problem(uri)
    return None


@contextmanager
def retrying_outages() -> Iterator[None]:
    """Give the block's requests MLflow's own minutes of retries. This is for when there is work to lose."""
    # A file has no outages, and the thread that watches for them would keep workers from being forked.
    needs_watching = not _waits_for_outages.get() and find_local_database() is None
    with _reporting_outages() if needs_watching else nullcontext():
        token = _waits_for_outages.set(True)
        try:
            yield
        finally:
            _waits_for_outages.reset(token)


@contextmanager
def _reporting_outages() -> Iterator[None]:
    """Say when the store stops answering and when it is back, because MLflow retries without a word."""
    stopped = threading.Event()

    def watch() -> None:
        was_away = False
        while not stopped.wait(_SECONDS_BETWEEN_CHECKS):
            problem = find_connection_problem()
            if problem and not was_away:
                say(f"{problem} The run goes on, and waits some minutes for it when it has results to store.")
            elif was_away and not problem:
                say("The tracking store answers again.")
            was_away = problem is not None

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


def _avoid_file_store() -> None:
    """Use mlflow.db beside an mlruns/ of an older MLflow. MLflow would default to that folder, and then refuse it."""
    is_chosen = mlflow.is_tracking_uri_set() or MLFLOW_ALLOW_FILE_STORE.get()
    if not is_chosen and mlflow.get_tracking_uri().startswith("file:"):
        mlflow.set_tracking_uri(path_to_local_sqlite_uri("mlflow.db"))
        if not Path("mlflow.db").exists():
            say(
                "mlruns/ holds runs of an older MLflow, which stay as they are. New runs go to mlflow.db. "
                "For MLflow's own commands here, set MLFLOW_TRACKING_URI=sqlite:///mlflow.db."
            )


def _move_login_to_environment() -> None:
    """Take any login out of the server's address, which MLflow prints and quotes in errors."""
    address = urlsplit(mlflow.get_tracking_uri())
    if address.scheme.startswith("http") and address.password:
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(address.username or "")
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(address.password)
        host_and_port = address.netloc.rpartition("@")[2]
        mlflow.set_tracking_uri(address._replace(netloc=host_and_port).geturl())


def _find_server_problem(uri: str) -> str | None:
    try:
        status = request_status(uri, _SMALL_REQUEST, _SECONDS_TO_ANSWER)
    except MlflowException:
        return f"No tracking server answers at {hide_passwords(uri)}. Start it, or check MLFLOW_TRACKING_URI."
    if status == 200:
        return None
    if status == 401:
        fault = "wants a login. Set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or correct them."
    elif status == 403:
        fault = "refuses this client. Its --allowed-hosts (CRY_HOST in the stack) must list the name in that address."
    else:
        fault = f"answers with the status {status}. Check MLFLOW_TRACKING_URI, and the server's log."
    return f"The tracking server at {uri} {fault}"


def _find_database_problem(uri: str) -> str | None:
    driver = make_url(uri).get_driver_name()
    require_extra(driver, "lab", "PostgreSQL")
    timeout_option = "connect_timeout" if "psycopg" in driver else "timeout"
    try:
        create_engine(uri, poolclass=NullPool, connect_args={timeout_option: _SECONDS_TO_ANSWER}).connect().close()
    except OperationalError as error:
        return f"Can't open the tracking store; check MLFLOW_TRACKING_URI. {str(error.orig).splitlines()[0]}"
    return None
