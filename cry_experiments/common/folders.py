"""Writing a folder for the user, so that it is whole or absent."""

import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from filelock import Timeout

from cry_experiments.common.paths import lock_and_remove
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

_UNFINISHED = ".cry-unfinished-"


def require_new_folder(name: str | Path) -> Path:
    """Return a folder's absolute path. Refuse one with files in it, which may be the only copy of someone's work."""
    folder = Path(name).expanduser().resolve()
    _check_no_file_in_the_way(folder)
    if any(not path.name.startswith(_UNFINISHED) for path in folder.glob("*")):
        raise InputError(f"{folder} is not empty. Give a new folder.")
    return folder


@contextmanager
def atomic_folder(folder: Path, merge: bool = False) -> Iterator[Path]:
    """Yield a hidden folder to write in, whose content becomes that of `folder` once the block succeeds.

    A second command that writes the same folder is refused. What a killed one has left, the next one removes.
    The folder must be new or empty, unless `merge` lets the files join, and replace, those that it has.
    """
    folder = folder.resolve()
    _check_no_file_in_the_way(folder)
    # A folder that exists is filled, and not replaced: it may be a shell's current one, or a mounted drive.
    place = folder if folder.is_dir() else folder.parent
    place.mkdir(parents=True, exist_ok=True)

    with ExitStack() as stack:
        try:
            unfinished = stack.enter_context(lock_and_remove(place / f"{_UNFINISHED}{short_digest(folder.name)}"))
        except Timeout:
            raise InputError(f"Another command is writing {folder}. Wait for it, or give another folder.") from None
        shutil.rmtree(unfinished, ignore_errors=True)
        unfinished.mkdir()
        yield unfinished

        if not merge:
            require_new_folder(folder)
        if folder.is_dir():
            # Subfolders go last, so that a model never stands without its card.
            for path in sorted(unfinished.iterdir(), key=lambda path: (path.is_dir(), path.name)):
                path.replace(folder / path.name)
        else:
            unfinished.rename(folder)


def _check_no_file_in_the_way(folder: Path) -> None:
    for path in [folder, *folder.parents]:
        if path.is_file():
            raise InputError(f"{path} is a file, and this command takes a folder. Give a new one.")
