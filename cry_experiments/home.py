"""Where things are kept, outside the tracking store."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

from filelock import FileLock
from platformdirs import user_data_path

from feature_store.files import fingerprint
from feature_store.store import FeatureStore


def home() -> Path:
    chosen = os.environ.get("CRY_HOME")
    return Path(chosen).expanduser().absolute() if chosen else user_data_path("cry-experiments", appauthor=False)


def feature_store() -> FeatureStore:
    return FeatureStore(home() / "features")


def checkpoints() -> Path:
    return home() / "checkpoints"


@contextmanager
def scratch_folder(shared: bool) -> Iterator[Path]:
    """Removed on leaving or, after a kill, by the next process to need one. Other machines see a `shared` one."""
    root = home() / "scratch" if shared else Path(tempfile.gettempdir())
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


@cache
def code_fingerprint() -> str:
    """Of this project's source, wherever it is installed."""
    root = Path(__file__).parents[1]
    sources = sorted(path for name in ("cry_experiments", "feature_store") for path in (root / name).rglob("*.py"))
    return fingerprint([path.read_text(encoding="utf-8") for path in sources])
