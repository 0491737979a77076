"""Whether the tracking store answers, found out in seconds. MLflow itself retries for minutes."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import mlflow
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import OperationalError

from cry_experiments.common.progress import say
from cry_experiments.common.text import hide_passwords
from feature_store.errors import require_extra

_SECONDS_TO_ANSWER, _SECONDS_BETWEEN_CHECKS = 5, 3
_SMALL_REQUEST = "/api/2.0/mlflow/experiments/search?max_results=1"


def move_login_out_of_the_address() -> None:
    """MLflow prints its address, and quotes it in errors."""
    address = urlsplit(mlflow.get_tracking_uri())
    if address.scheme.startswith("http") and address.password:
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(address.username or "")
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(address.password)
        mlflow.set_tracking_uri(address._replace(netloc=address.netloc.rpartition("@")[2]).geturl())


def connection_problem() -> str | None:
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
            if (problem := connection_problem()) and not before:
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
