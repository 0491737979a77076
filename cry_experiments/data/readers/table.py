"""Reads one table, given by name or as a folder's `manifest`. It either lists audio files or holds their features."""

import os
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.marks import label_files
from cry_experiments.data.readers._features import read_features
from cry_experiments.data.readers.folders import describe_unread_files
from cry_experiments.data.tables import SUFFIXES, Table, read_table
from cry_experiments.data.tables.columns import looks_like_time
from feature_store.errors import InputError

# Fewer columns of numbers than these are notes, such as age and weight, and not features.
_MIN_FEATURES_BESIDE_AUDIO = 60
_MIN_FEATURES_BESIDE_MISSING_AUDIO = 20
_MAX_LEADING_FOLDERS = 40


def accepts(path: Path) -> bool:
    """Return whether the path is a table, or a folder with a manifest."""
    if path.is_dir():
        return find_manifest(path) is not None
    return path.suffix.lower() in SUFFIXES


def read(path: Path, label: str | None) -> Manifest:
    """Read a table, or the manifest in a folder."""
    manifest_file = find_manifest(path) if path.is_dir() else None
    table = read_table(manifest_file or path, label)
    manifest = manifest_from_table(table)
    if not path.is_dir() or manifest.kind == "table":
        return manifest
    used = [table.path, *manifest.clips["path"], *map(Path, manifest.clips.get(label_files.COLUMN, ()))]
    return replace(manifest, notes=manifest.notes + describe_unread_files(path, used))


def find_manifest(folder: Path) -> Path | None:
    """Return the folder's table called `manifest`, if it has one."""
    found = [path for path in folder.iterdir() if path.stem.lower() == "manifest" and path.suffix.lower() in SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} has several manifests: {abbreviate(sorted(found))}. Give one of them as --data.")
    return found[0] if found else None


def manifest_from_table(table: Table) -> Manifest:
    """Return the audio files that a table lists, or else its rows as features."""
    if table.filled_number_columns < _MIN_FEATURES_BESIDE_AUDIO:
        file_columns = table.columns_for("file")
        dotted_columns = [column for _, column in table.text.items() if column.str.contains(".", regex=False).any()]
        manifest = _read_audio_list(table, file_columns or dotted_columns)
        if manifest is not None:
            return manifest
        if file_columns and table.filled_number_columns < _MIN_FEATURES_BESIDE_MISSING_AUDIO:
            raise InputError(
                f"None of the files in {table.path} exists, such as '{file_columns[0].iloc[0]}'. "
                f"Paths start from {table.path.parent}, and a file's name alone is not looked for there. "
                "If this is a table of features, call that column `name`."
            )
    return read_features([table])


def _read_audio_list(table: Table, columns: list[pd.Series]) -> Manifest | None:
    """Read the files from whichever of the `columns` finds the most of them. Return None if none finds any."""
    folder = table.path.parent
    finder = _FileFinder(folder)
    candidates = [finder.find_all(column) for column in columns]
    if not any(candidate.paths.count() for candidate in candidates):
        return None
    written, paths, notes = max(candidates, key=lambda candidate: candidate.paths.count())

    skipped: list[Skipped] = []
    for row, name in written[paths.isna()].items():
        problem = "no such file" if name else "no file is named"
        skipped.append(Skipped(name or f"row {row}", f"missing: {problem} (row {row})"))

    paths = paths.dropna()
    names = [(path.relative_to(folder) if path.is_relative_to(folder) else path).as_posix() for path in paths]
    clips = table.annotations().assign(**_format_time_columns(table))
    clips = clips.loc[paths.index].assign(clip=names, path=paths)

    if label_files.COLUMN in clips:
        found = finder.find_all(clips[label_files.COLUMN])
        as_written = found.written.map(lambda name: folder / name.replace("\\", "/") if name else "")
        clips[label_files.COLUMN] = found.paths.fillna(as_written).map(str)
        notes = notes + found.notes
    return Manifest(clips, skipped, notes=list(dict.fromkeys(notes)))


def _format_time_columns(table: Table) -> dict[str, list[str]]:
    """Return, as text, the columns such as `duration` that in a table of features would be features."""
    return {
        casefold(name): ["" if np.isnan(value) else np.format_float_positional(value, trim="-") for value in values]
        for name, values in zip(table.number_names, table.numbers.T, strict=True)
        if looks_like_time(name)
    }


class _FoundFiles(NamedTuple):
    """A column as it was written, each row's file or None, and a note if the paths had to be rewritten."""

    written: pd.Series
    paths: pd.Series
    notes: list[str]


class _FileFinder:
    """Finds the files that a manifest names, even if it was written on another machine or from another folder."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find_all(self, written: pd.Series) -> _FoundFiles:
        """Try the paths as they are written, and then with the same number of leading folders dropped from all."""
        names = [PurePosixPath(name.replace("\\", "/")) for name in written]
        depth = max(len(name.parts) for name in names)
        for dropped in range(min(depth, _MAX_LEADING_FOLDERS)):
            paths = pd.Series([self._find(name, dropped) for name in names], written.index, object)
            if not paths.count():
                continue
            if not dropped:
                return _FoundFiles(written, paths, [])

            leading = pd.Series([PurePosixPath(*name.parts[:dropped]) for name in names], written.index, object)
            is_this_folder = leading.map(self._has_folder_name)
            if is_this_folder.any():  # the others are then this folder's neighbours
                paths = paths.where(is_this_folder, None)
            if not paths.count():
                continue

            _check_unambiguous(paths, leading, written)
            sources = abbreviate(f"'{name}'" for name in dict.fromkeys(leading[paths.notna()]))
            note = f"The manifest's paths don't exist as written, so {sources} was read as '{self.folder}'."
            return _FoundFiles(written, paths, [note])
        return _FoundFiles(written, pd.Series(None, written.index, object), [])

    def _find(self, name: PurePosixPath, dropped: int) -> Path | None:
        # A bare name proves nothing: each ward may have its own 000.wav.
        if dropped and len(name.parts) < dropped + 2 and not self._has_folder_name(name.parent):
            return None
        path = self._find_ignoring_case(Path(os.path.normpath(self.folder.joinpath(*name.parts[dropped:]))))
        return path if path and path.is_file() else None

    def _has_folder_name(self, leading: PurePosixPath) -> bool:
        return casefold(leading.name) == casefold(Path(os.path.normpath(self.folder.absolute())).name)

    def _find_ignoring_case(self, path: Path) -> Path | None:
        """Ignore case and the spelling of accents, as Windows and macOS do, and so the manifests made there."""
        if os.path.exists(path):  # noqa: PTH110 (Path.exists raises for a name that is too long)
            return path
        parent = self._find_ignoring_case(path.parent) if path.parent != path else None
        if parent is None:
            return None
        matches = self._list_entries(parent).get(casefold(path.name), [])
        return matches[0] if len(matches) == 1 else None

    def _list_entries(self, directory: Path) -> dict[str, list[Path]]:
        if directory not in self._listings:
            entries: dict[str, list[Path]] = {}
            if os.path.isdir(directory):  # noqa: PTH112 (as above)
                for entry in directory.iterdir():
                    entries.setdefault(casefold(entry.name), []).append(entry)
            self._listings[directory] = entries
        return self._listings[directory]


def _check_unambiguous(paths: pd.Series, leading: pd.Series, written: pd.Series) -> None:
    """Refuse paths that were different files until their leading folders were dropped."""
    for path, sources in leading.map(str).map(casefold).groupby(paths.dropna().map(str)):
        if sources.nunique() > 1:
            names = abbreviate(written[sources.index].unique())
            raise InputError(
                f"The manifest's paths don't exist as written, and {names} could each be {path}. "
                "Write the paths from the manifest's folder."
            )
