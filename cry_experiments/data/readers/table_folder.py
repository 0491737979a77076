"""Reads a folder without audio: of feature tables such as `train_<class>.csv` and `test_<class>.csv`, or of one."""

from dataclasses import replace
from pathlib import Path

from cry_experiments.common.text import abbreviate
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.readers._features import PARTITION_FILE_NAME, read_features
from cry_experiments.data.readers.folders import describe_unread_files
from cry_experiments.data.readers.table import find_manifest
from cry_experiments.data.tables import SUFFIXES, read_table
from feature_store.audio import find_audio
from feature_store.errors import InputError


def accepts(path: Path) -> bool:
    """Return whether the path is a folder with tables, but with no manifest and no audio."""
    return path.is_dir() and find_manifest(path) is None and bool(_find_tables(path)) and not find_audio(path)


def read(path: Path, label: str | None) -> Manifest:
    """Read the folder's only table, or those whose names give a partition."""
    files = _find_tables(path)
    used = files if len(files) == 1 else [file for file in files if PARTITION_FILE_NAME.fullmatch(file.stem)]
    if not used:
        raise InputError(f"{path} has no audio, and no train_<class> table. Give one of {abbreviate(files)} as --data.")

    manifest = read_features([read_table(file, label) for file in used])
    skipped = [Skipped(file.name, "not read: its name has no `train` or `test`") for file in files if file not in used]
    return replace(manifest, skipped=skipped, notes=manifest.notes + describe_unread_files(path, files))


def _find_tables(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt" and not path.name.startswith((".", "~$"))
    ]
