"""Where things are kept, outside the tracking store."""

import os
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


def home() -> Path:
    chosen = os.environ.get("CRY_HOME")
    folder = Path(chosen).expanduser().absolute() if chosen else user_data_path("cry-experiments", appauthor=False)
    if file := next(filter(os.path.isfile, [folder, *folder.parents]), None):
        raise InputError(f"{file} is a file. Set CRY_HOME to a folder that you can write to.")
    return folder


def open_feature_store(workers: Workers = Workers()) -> FeatureStore:
    return FeatureStore(home() / "features", workers)


def checkpoints_folder() -> Path:
    return home() / "checkpoints"


@contextmanager
def scratch_folder(shared: bool) -> Iterator[Path]:
    """Removed on leaving or, after a kill, by the next process to need one. Other machines see a `shared` one."""
    # Each machine has its own, because a network file system may not show it the locks of the others.
    root = home() / "scratch" / socket.gethostname() if shared else Path(tempfile.gettempdir())
    root.mkdir(parents=True, exist_ok=True)
    for other in root.glob("cry-scratch-*/"):
        with suppress(OSError), _removing(other):  # it is in use, or another user's
            pass
    with _removing(root / f"cry-scratch-{uuid.uuid4().hex}") as folder:
        folder.mkdir(mode=0o777 if shared else 0o700)
        yield folder


@contextmanager
def _removing(folder: Path) -> Iterator[Path]:
    lock = folder.with_suffix(".lock")
    with FileLock(lock, timeout=0):
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)
    lock.unlink(missing_ok=True)


ROOT, PACKAGES = Path(__file__).parents[2], ("cry_experiments", "feature_store")


@cache
def code_fingerprint() -> str:
    """Of this project's source, wherever it is installed."""
    sources = sorted(path for name in PACKAGES for path in (ROOT / name).rglob("*.py"))
    return short_digest([path.read_text(encoding="utf-8") for path in sources])
