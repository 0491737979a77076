"""Where a command writes its files."""

import os
from collections import Counter
from itertools import count
from pathlib import Path

from feature_store.errors import InputError


def check_empty_folder(asked: str | Path) -> Path:
    """Never one with files in it, which may have been corrected by ear."""
    folder = Path(asked).expanduser().absolute()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Give --out a new folder.")
    return folder


def numbered_folder(name: str) -> Path:
    """Gives the first of `name`, `name-2` and so on that doesn't exist."""
    names = (f"{name}-{number}" if number > 1 else name for number in count(1))
    return next(Path(own).absolute() for own in names if not Path(own).exists())


def output_stems(recordings: list[Path]) -> dict[Path, Path]:
    """Gives what each one's files are named after, in folders like its own."""
    root = os.path.commonpath([path.parent for path in recordings])
    uses = Counter(path.with_suffix("") for path in recordings)
    return {
        path: (path if uses[path.with_suffix("")] > 1 else path.with_suffix("")).relative_to(root)
        for path in recordings
    }
