"""A table with a row for each audio file."""

import os
from functools import cache
from pathlib import Path, PurePosixPath

import pandas as pd

from cry_experiments.corpus import label_files
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.repeats import once_each
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.corpus.tables import Table
from cry_experiments.corpus.tables.columns import time_columns
from cry_experiments.text import folded


def read_manifest(table: Table, columns: list[pd.Series]) -> Listing | None:
    """Of the `columns` that may name the files, takes the one that finds the most. None if none finds any."""
    folder = table.path.parent
    found = [(column, _paths(column, folder)) for column in columns]
    if not any(paths.count() for _, paths in found):
        return None
    written, paths = max(found, key=lambda pair: pair[1].count())
    skipped = [
        Skipped(name or f"row {row}", f"missing: {'no such file' if name else 'no file is named'} (row {row})")
        for row, name in written[paths.isna()].items()
    ]
    paths = paths.dropna()
    names = [(path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in paths]
    clips = table.annotations().loc[paths.index].assign(clip=names, path=paths)
    if label_files.COLUMN in clips:
        named = clips[label_files.COLUMN].str.replace("\\", "/")
        clips[label_files.COLUMN] = [name and str(folder / name) for name in named]
    return once_each(Listing(clips, skipped), [column.name for own in time_columns(clips.columns) for column in own])


def _paths(written: pd.Series, folder: Path) -> pd.Series:
    """Each row's file, or None."""

    @cache
    def entries(directory: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in directory.iterdir() if directory.is_dir() else ():
            found.setdefault(folded(entry.name), []).append(entry)
        return found

    def loosely(path: Path) -> Path | None:
        """Windows and macOS ignore case and the spelling of accents, so manifests made there do too."""
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            return path
        parent = loosely(path.parent) if path.parent != path else None
        matches = entries(parent).get(folded(path.name), []) if parent else []
        return matches[0] if len(matches) == 1 else None

    def find(name: PurePosixPath, dropped: int) -> Path | None:
        path = loosely(Path(os.path.normpath(folder.joinpath(*name.parts[dropped:]))))
        return path if path and path.is_file() else None

    names = [PurePosixPath(name.replace("\\", "/")) for name in written]
    # Paths from another machine or another starting folder: the same number of leading folders is dropped from all.
    for dropped in range(min(max(len(name.parts) for name in names), 40)):
        if any(paths := [find(name, dropped) for name in names]):
            return pd.Series(paths, written.index, object)
    return pd.Series(None, written.index, object)
