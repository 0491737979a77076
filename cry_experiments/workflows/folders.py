"""Where `predict` and `segment` write their files."""

import os
from collections import Counter
from pathlib import Path

from feature_store.errors import InputError


def check_empty_folder(out: str | Path) -> Path:
    """Return the folder that `--out` names. Refuse one with files in it, which may have been corrected by ear."""
    folder = Path(out).expanduser().absolute()
    if folder.is_file() or any(folder.glob("*")):
        raise InputError(f"{folder} is not empty. Give --out a new folder.")
    return folder


def numbered_folder(name: str) -> Path:
    """Return the first of `name`, `name-2`, `name-3` and so on that doesn't exist."""
    folder = Path(name)
    number = 1
    while folder.exists():
        number += 1
        folder = Path(f"{name}-{number}")
    return folder.absolute()


def output_stems(recordings: list[Path]) -> dict[Path, Path]:
    """Return the relative path after which each recording's output files are named.

    The recordings' subfolders are kept. A suffix is kept only where two recordings differ in nothing else.
    """
    root = os.path.commonpath([path.parent for path in recordings])
    uses = Counter(path.with_suffix("") for path in recordings)
    stems = {}
    for path in recordings:
        stem = path.with_suffix("")
        if uses[stem] > 1:
            stem = path
        stems[path] = stem.relative_to(root)
    return stems
