"""Folders for files that only last as long as a command."""

import shutil
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from cry_experiments.home import home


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
