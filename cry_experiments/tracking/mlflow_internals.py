"""Every use of the parts of MLflow that it doesn't document, and may change in any release.

These are its artifact repositories, its HTTP client, its server's application, the tables of its store, and a
few helpers. Each has a test in tests/tracking/test_mlflow_internals.py.
"""

import os
import sqlite3
import uuid
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING
from unittest.mock import patch

import mlflow
import sqlalchemy
from mlflow import MlflowClient
from mlflow.entities import LoggedModel
from mlflow.exceptions import MlflowException
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.tracking.context.registry import resolve_tags as resolve_tags
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.file_utils import path_to_local_sqlite_uri as path_to_local_sqlite_uri
from mlflow.utils.mlflow_tags import MLFLOW_MODEL_VERSIONS as MLFLOW_MODEL_VERSIONS
from mlflow.utils.rest_utils import http_request
from mlflow.utils.uri import is_local_uri

from cry_experiments.common.progress import say

if TYPE_CHECKING:
    from fastapi import FastAPI

_ARTIFACT_FOLDER = "mlruns"
_TABLES_FILLED_BY_MIGRATIONS = ("alembic_version", "workspaces")
_COLUMNS_WITH_PATHS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def download(root: str, path: str, target: str) -> Path:
    """Download a file or a folder from under the URI `root` into the folder `target`, and return its path.

    MLflow's public functions leave their threads behind, which would keep workers from being forked.
    """
    repository = get_artifact_repository(root)
    try:
        return Path(repository.download_artifacts(path, target))
    finally:
        inner = getattr(repository, "repo", repository)  # that of a `models:` or `runs:` URI wraps another
        inner.thread_pool.shutdown()


def has_files(root: str, folder: str = "") -> bool:
    """Return whether there is any artifact in a folder under the URI `root`."""
    return bool(get_artifact_repository(root).list_artifacts(folder))


def list_files(root: str, folder: str = "") -> Iterator[str]:
    """Yield the path of each artifact under the URI `root`, at any depth. Unlike the client, it serves deleted runs."""
    for found in get_artifact_repository(root).list_artifacts(folder):
        if found.is_dir:
            yield from list_files(root, found.path)
        else:
            yield found.path


def replace_file(root: str, path: str, source: Path) -> None:
    """Put a local file of the same name in the place of an artifact, whole or not at all."""
    get_artifact_repository(root).log_artifact(str(source), str(PurePosixPath(path).parent) if "/" in path else None)


def delete_files(root: str, path: str | None = None) -> None:
    """Delete one artifact under the URI `root`, or all of them."""
    get_artifact_repository(root).delete_artifacts(path)


def get_logged_model(client: MlflowClient, model_id: str) -> LoggedModel | None:
    """Return a logged model even if it was deleted, which leaves its files in place. None if it was purged."""
    try:
        return client._tracking_client.store.get_logged_model(model_id, allow_deleted=True)
    except MlflowException as error:
        if error.error_code == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def purge_logged_model(client: MlflowClient, model_id: str) -> None:
    """Remove a logged model's rows from a database, as `mlflow gc` does. A server's API can't."""
    client._tracking_client.store._hard_delete_logged_model(model_id)


@dataclass(frozen=True)
class Edit:
    """A change to one cell of MLflow's tables, most of which its client can't change. No `value` deletes the row."""

    table: str
    row: Mapping[str, str | int]
    column: str = "value"
    value: str | None = None

    @property
    def statement(self) -> sqlalchemy.Update | sqlalchemy.Delete:
        cells = {**self.row, self.column: ""}
        types = {name: sqlalchemy.literal(cell).type for name, cell in cells.items()}
        table = sqlalchemy.table(self.table, *map(sqlalchemy.column, types, types.values()))
        statement = table.delete() if self.value is None else table.update().values({self.column: self.value})
        return statement.filter_by(**self.row)

    @property
    def sql(self) -> str:
        return f"{self.statement.compile(compile_kwargs={'literal_binds': True})};"


def apply_edits(client: MlflowClient, edits: Iterable[Edit]) -> None:
    """Make the edits in the client's database, all or none. A run's tag is added if the run lacks it."""
    tags = sqlalchemy.table("tags", *map(sqlalchemy.column, ("run_uuid", "key", "value")))
    with client._tracking_client.store.engine.begin() as database:
        for edit in edits:
            if not database.execute(edit.statement).rowcount and edit.table == "tags" and edit.value is not None:
                database.execute(tags.insert().values(**edit.row, value=edit.value))


def find_local_path(uri: str) -> Path | None:
    """Return the path that an artifact's URI stands for, or None if it is not on this machine."""
    return _as_path(uri) if is_local_uri(uri) else None


def request_status(server: str, endpoint: str, timeout: int) -> int:
    """Send one GET request to a tracking server, with MLflow's login and no retries, and return its HTTP status."""
    login = get_default_host_creds(server)
    return http_request(login, endpoint, "GET", max_retries=0, timeout=timeout, raise_on_status=False).status_code


@contextmanager
def without_requirement_check() -> Iterator[None]:
    """Let the block log models whose requirements were read from this environment, and so can't differ from it.

    To compare them, MLflow would list the files of every installed package, which takes longer than the logging.
    """
    with patch("mlflow.utils.environment.warn_dependency_requirement_mismatches"):
        yield


def create_server_app() -> "FastAPI":
    """Return the application that `mlflow server` runs, on the current tracking store."""
    from mlflow.server.fastapi_app import create_fastapi_app  # slow to import, and only `cry ui` needs them
    from mlflow.server.handlers import initialize_backend_stores

    initialize_backend_stores(mlflow.get_tracking_uri(), mlflow.get_registry_uri(), f"./{_ARTIFACT_FOLDER}")
    return create_fastapi_app()


def create_if_empty(database: Path) -> None:
    """Create MLflow's tables in a SQLite file that holds no data yet.

    MLflow makes its tables in many steps, and can't go on after a stop between two. Here they arrive in one.
    """
    with closing(sqlite3.connect(database)) as store:
        if _has_data(store):
            return
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # a tracking server's client never needs it

        # In memory, because each of MLflow's steps would wait for the disk. It lasts while a connection is open.
        in_memory = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
        with closing(sqlite3.connect(in_memory, uri=True)) as fresh, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Selection of the SingletonThreadPool")  # any pool will do
            SqlAlchemyStore(f"sqlite:///{in_memory}&uri=true", _ARTIFACT_FOLDER).engine.dispose()
            fresh.backup(store)


def follow_move(database: Path) -> None:
    """Update the absolute paths that MLflow keeps in a SQLite store, if the store's folder was moved or copied."""
    artifacts = database.parent.resolve() / _ARTIFACT_FOLDER
    new_root = artifacts.as_uri() if os.name == "nt" else artifacts.as_posix()
    with closing(sqlite3.connect(database)) as store:
        for old_root in _find_artifact_roots(store) - {new_root}:
            old_folder = _as_path(old_root).parent
            if old_folder.resolve() != artifacts.parent and _was_moved(store, old_root, artifacts, database.name):
                with store:
                    _replace_root(store, old_root, new_root)
                say(f"This folder was moved or copied from {old_folder}. Its runs now use {artifacts}.")


def _has_data(store: sqlite3.Connection) -> bool:
    rows = store.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'").fetchall()
    tables = [name for (name,) in rows if name not in _TABLES_FILLED_BY_MIGRATIONS]
    return any(store.execute(f'SELECT 1 FROM "{table}"').fetchone() for table in tables)


def _find_artifact_roots(store: sqlite3.Connection) -> set[str]:
    """Return the local mlruns/ folders in which the store's experiments keep their artifacts."""
    roots = set()
    for experiment_id, location in store.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall():
        if location and location.endswith(f"/{_ARTIFACT_FOLDER}/{experiment_id}") and is_local_uri(location):
            roots.add(location.removesuffix(f"/{experiment_id}"))
    return roots


def _was_moved(store: sqlite3.Connection, old_root: str, artifacts: Path, database_name: str) -> bool:
    """Tell a moved folder from artifacts that were put elsewhere on purpose: those are not beside the database."""
    prefix = f"{old_root}/"
    query = "SELECT artifact_uri FROM runs WHERE instr(artifact_uri, ?) = 1"
    if artifacts.is_dir():
        for (location,) in store.execute(query, [prefix]).fetchall():
            if (artifacts / location.removeprefix(prefix)).exists():
                return True
    if store.execute(f"{query} AND status = 'FINISHED'", [prefix]).fetchone():
        return False

    # With no artifacts to go by: the store's first folder is gone, or holds the original of this copy.
    if not store.execute("SELECT 1 FROM experiments WHERE artifact_location = ?", [f"{old_root}/0"]).fetchone():
        return False
    old_folder = _as_path(old_root).parent
    return not old_folder.exists() or (old_folder / database_name).exists()


def _replace_root(store: sqlite3.Connection, old_root: str, new_root: str) -> None:
    for table, columns in _COLUMNS_WITH_PATHS.items():
        for column in columns:
            query = f"SELECT rowid, {column} FROM {table} WHERE instr({column}, ?) = 1"
            for row, location in store.execute(query, [f"{old_root}/"]).fetchall():
                moved = new_root + location.removeprefix(old_root)
                # What another program has written to the old place since the move is still found there.
                if table == "experiments" or _as_path(moved).exists() or not _as_path(location).exists():
                    store.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [moved, row])


def _as_path(local_uri: str) -> Path:
    return Path(local_file_uri_to_path(local_uri))
