"""Downloads that leave no threads behind. Those of MLflow's client stay, and would keep workers from being forked."""

import os
import sqlite3
import uuid
import warnings
from contextlib import closing
from pathlib import Path

from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.uri import is_local_uri

from cry_experiments.common.progress import say


def has_files(root: str, folder: str = "") -> bool:
    return bool(get_artifact_repository(root).list_artifacts(folder))


def download(root: str, path: str, target: str) -> Path:
    """Copies a file or a folder from under the URI `root` into the folder `target`, and gives the copy."""
    files = get_artifact_repository(root)
    try:
        return Path(files.download_artifacts(path, target))
    finally:
        getattr(files, "repo", files).thread_pool.shutdown()  # that of a `models:` or `runs:` URI wraps another


_ARTIFACTS = "mlruns"
_FILLED_BY_MIGRATIONS = ("alembic_version", "workspaces")
_LOCATIONS = {
    "experiments": ["artifact_location"],
    "runs": ["artifact_uri"],
    "logged_models": ["artifact_location"],
    "model_versions": ["source", "storage_location"],
}


def create_if_empty(database: Path) -> None:
    """MLflow makes its tables in many steps, and can't go on after a stop between two. Here they arrive in one."""
    with closing(sqlite3.connect(database)) as store:
        if any(store.execute(f'SELECT 1 FROM "{table}"').fetchone() for table in _tables(store)):
            return
        from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore  # a tracking server's client never needs it

        # In memory, because each of MLflow's steps would wait for the disk. It lasts while a connection is open.
        in_memory = f"file:{uuid.uuid4().hex}?mode=memory&cache=shared"
        with closing(sqlite3.connect(in_memory, uri=True)) as fresh, warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Selection of the SingletonThreadPool")  # any pool will do
            SqlAlchemyStore(f"sqlite:///{in_memory}&uri=true", _ARTIFACTS).engine.dispose()
            fresh.backup(store)


def follow_move(database: Path) -> None:
    """MLflow stores absolute paths. Those of a folder that was moved or copied are changed to where it is now."""
    here = database.parent.resolve() / _ARTIFACTS
    new = here.as_uri() if os.name == "nt" else here.as_posix()
    with closing(sqlite3.connect(database)) as store:
        experiments = store.execute("SELECT experiment_id, artifact_location FROM experiments").fetchall()
        roots = {
            location.removesuffix(f"/{number}")
            for number, location in experiments
            if location and location.endswith(f"/{_ARTIFACTS}/{number}") and is_local_uri(location)
        }
        for old in roots - {new}:
            if _path(old).parent.resolve() != here.parent and _was_moved(store, old, here, database.name):
                with store:
                    _relocate(store, old, new)
                say(f"This folder was moved or copied from {_path(old).parent}. Its runs now use {here}.")


def _was_moved(store: sqlite3.Connection, old: str, here: Path, name: str) -> bool:
    """Artifacts that were put elsewhere on purpose are not found beside the database."""
    query, prefix = "SELECT artifact_uri FROM runs WHERE instr(artifact_uri, ?) = 1", f"{old}/"
    if here.is_dir() and any(
        (here / location.removeprefix(prefix)).exists() for (location,) in store.execute(query, [prefix]).fetchall()
    ):
        return True
    if store.execute(f"{query} AND status = 'FINISHED'", [prefix]).fetchone():
        return False
    # With no artifacts to go by: the store's first folder is gone, or holds the original of this copy.
    first = store.execute("SELECT 1 FROM experiments WHERE artifact_location = ?", [f"{old}/0"]).fetchone()
    folder = _path(old).parent
    return bool(first) and (not folder.exists() or (folder / name).exists())


def _relocate(store: sqlite3.Connection, old: str, new: str) -> None:
    for table, columns in _LOCATIONS.items():
        for column in columns:
            query = f"SELECT rowid, {column} FROM {table} WHERE instr({column}, ?) = 1"
            for row, location in store.execute(query, [f"{old}/"]).fetchall():
                moved = new + location.removeprefix(old)
                # What another program has written to the old place since the move is still found there.
                if table == "experiments" or _path(moved).exists() or not _path(location).exists():
                    store.execute(f"UPDATE {table} SET {column} = ? WHERE rowid = ?", [moved, row])


def _tables(store: sqlite3.Connection) -> list[str]:
    names = store.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'").fetchall()
    return [name for (name,) in names if name not in _FILLED_BY_MIGRATIONS]


def _path(location: str) -> Path:
    return Path(local_file_uri_to_path(location))
