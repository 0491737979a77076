"""A table with a row for each audio file."""

import os
from functools import cache
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.marks import label_files
from cry_experiments.data.tables import Table
from cry_experiments.data.tables.columns import looks_like_time
from feature_store.errors import InputError

_MOST_LEADING_FOLDERS = 40


def read_manifest(table: Table, columns: list[pd.Series]) -> Manifest | None:
    """Of the `columns` that may name the files, takes the one that finds the most. None if none finds any."""
    folder = table.path.parent
    found = [(column, *_paths(column, folder)) for column in columns]
    if not any(paths.count() for _, paths, _ in found):
        return None
    written, paths, notes = max(found, key=lambda each: each[1].count())
    skipped = [
        Skipped(name or f"row {row}", f"missing: {'no such file' if name else 'no file is named'} (row {row})")
        for row, name in written[paths.isna()].items()
    ]
    paths = paths.dropna()
    names = [(path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in paths]
    clips = table.annotations().assign(**_times_among_numbers(table)).loc[paths.index].assign(clip=names, path=paths)
    if label_files.COLUMN in clips:
        named = clips[label_files.COLUMN]
        files, rewritten = _paths(named, folder)
        unfound = named.map(lambda name: name and folder / name.replace("\\", "/"))
        clips[label_files.COLUMN], notes = files.fillna(unfound).map(str), notes + rewritten
    return Manifest(clips, skipped, notes=list(dict.fromkeys(notes)))


def _times_among_numbers(table: Table) -> dict[str, list[str]]:
    """Returns, as text, the columns such as `duration` that in a table of features would be features."""
    return {
        casefold(name): ["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in values]
        for name, values in zip(table.number_names, table.numbers.T, strict=True)
        if looks_like_time(name)
    }


def _paths(written: pd.Series, folder: Path) -> tuple[pd.Series, list[str]]:
    """Returns each row's file or None, and a note if the paths had to be rewritten."""

    @cache
    def entries(directory: Path) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for entry in directory.iterdir() if os.path.isdir(directory) else ():  # noqa: PTH112 (as below)
            found.setdefault(casefold(entry.name), []).append(entry)
        return found

    def loosely(path: Path) -> Path | None:
        """Windows and macOS ignore case and the spelling of accents, so manifests made there do too."""
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            return path
        parent = loosely(path.parent) if path.parent != path else None
        matches = entries(parent).get(casefold(path.name), []) if parent else []
        return matches[0] if len(matches) == 1 else None

    def ends_in_this_folder(leading: PurePosixPath) -> bool:
        return casefold(leading.name) == casefold(Path(os.path.normpath(folder.absolute())).name)

    def find(name: PurePosixPath, dropped: int) -> Path | None:
        # A bare name proves nothing: each ward may have its own 000.wav.
        if dropped and len(name.parts) < dropped + 2 and not ends_in_this_folder(name.parent):
            return None
        path = loosely(Path(os.path.normpath(folder.joinpath(*name.parts[dropped:]))))
        return path if path and path.is_file() else None

    names = [PurePosixPath(name.replace("\\", "/")) for name in written]
    # Paths from another machine or another starting folder: the same number of leading folders is dropped from all.
    for dropped in range(min(max(len(name.parts) for name in names), _MOST_LEADING_FOLDERS)):
        paths = pd.Series([find(name, dropped) for name in names], written.index, object)
        if not paths.count():
            continue
        if not dropped:
            return paths, []
        leading = pd.Series([PurePosixPath(*name.parts[:dropped]) for name in names], written.index, object)
        if (own := leading.map(ends_in_this_folder)).any():  # the others are then this folder's neighbours
            paths = paths.where(own, None)
        if not paths.count():
            continue
        _refuse_one_file_for_several(paths, leading, written)
        sources = abbreviate(f"'{name}'" for name in dict.fromkeys(leading[paths.notna()]))
        return paths, [f"The manifest's paths don't exist as written, so {sources} was read as '{folder}'."]
    return pd.Series(None, written.index, object), []


def _refuse_one_file_for_several(paths: pd.Series, leading: pd.Series, written: pd.Series) -> None:
    for path, sources in leading.map(str).map(casefold).groupby(paths.dropna().map(str)):
        if sources.nunique() > 1:
            raise InputError(
                f"The manifest's paths don't exist as written, and {abbreviate(written[sources.index].unique())} could each "
                f"be {path}. Write the paths from the manifest's folder."
            )
