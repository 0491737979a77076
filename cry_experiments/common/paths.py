"""The folders that the project uses outside the tracking store: its home, its temporary folders and its own source."""

import os
import re
import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from feature_store.errors import InputError
from feature_store.runtime.files import short_digest
from feature_store.runtime.workers import Workers
from feature_store.store import FeatureStore

ROOT = Path(__file__).parents[2]
"""The folder that holds the project's packages, wherever they are installed."""
PACKAGES = ("cry_experiments", "feature_store")
_STORED_NAME = re.compile(r"[0-9a-f]{16}(\.parquet|\.json\.gz)?|\.[0-9a-f]{32}\.tmp")
"""The name of what is stored under a `short_digest`, or of what a killed `atomic_write` has left."""


def home() -> Path:
    """Return `$CRY_HOME`, or else the user's data directory."""
    chosen = os.environ.get("CRY_HOME")
    folder = Path(chosen).expanduser().absolute() if chosen else user_data_path("cry-experiments", appauthor=False)
    for path in [folder, *folder.parents]:
        if os.path.isfile(path):  # noqa: PTH113 (Path.is_file raises where a folder can't be read)
            raise InputError(f"{path} is a file. Set CRY_HOME to a folder that you can write to.")
    return folder


def open_feature_store(workers: Workers = Workers()) -> FeatureStore:
    """Return the user's feature store, which extracts with the given workers."""
    return FeatureStore(home() / "features", workers)


def checkpoints_folder() -> Path:
    """Return the folder for the checkpoints of unfinished runs."""
    return home() / "checkpoints"


def copies_folder() -> Path:
    """Return the folder that remembers which recordings of a corpus are duplicates."""
    return home() / "copies"


def list_stored(folder: Path, pattern: str = "*") -> list[Path]:
    """Return what this program has stored in a folder of its home, and nothing that the user keeps there."""
    return sorted(path for path in folder.glob(pattern) if _STORED_NAME.fullmatch(path.name))


@cache
def code_fingerprint() -> str:
    """Return a digest of the project's source, which tells whether two processes run the same code."""
    sources = sorted(path for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    return short_digest([path.read_text(encoding="utf-8") for path in sources])


@contextmanager
def scratch_folder(shared: bool) -> Iterator[Path]:
    """Make a temporary folder. It is removed on leaving or, after a kill, by the next process that needs one.

    A `shared` one is under `$CRY_HOME`, where a cluster's other machines can see it.
    """
    # Each machine has its own, because a network file system may not show it the locks of the others.
    root = home() / "scratch" / socket.gethostname() if shared else Path(tempfile.gettempdir())
    root.mkdir(parents=True, exist_ok=True)

    remove_abandoned_scratch(root)
    with lock_and_remove(root / f"cry-scratch-{uuid.uuid4().hex}") as folder:
        folder.mkdir(mode=0o777 if shared else 0o700)
        yield folder


def remove_abandoned_scratch(root: Path) -> None:
    """Remove the scratch folders that killed processes have left in `root`."""
    for abandoned in root.glob("cry-scratch-*/"):
        with suppress(OSError), lock_and_remove(abandoned):  # it fails if the folder is in use, or another user's
            pass


@contextmanager
def lock_and_remove(folder: Path) -> Iterator[Path]:
    """Hold a folder for a block, and then remove it. Raises filelock's `Timeout` if another process holds it."""
    lock = folder.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
            with suppress(OSError):  # Windows removes no open file, and there filelock does it afterwards
                lock.unlink()
