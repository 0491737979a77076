"""Reads a corpus into a `Manifest`, whatever its layout: class folders, a list of files, or tables of features."""

import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, is_blank
from cry_experiments.data.manifest import PARTITIONS, Manifest, Skipped, parse_partition
from cry_experiments.data.marks import label_files
from cry_experiments.data.marks.search import recording_name
from cry_experiments.data.marks.tool_columns import standardise_columns
from cry_experiments.data.named.synthetic import MARKER
from cry_experiments.data.tables import SUFFIXES, read_table, table_from_frame
from cry_experiments.data.tables.columns import find_role
from cry_experiments.data.tables.table import Table
from feature_store.audio import find_audio, walk_files
from feature_store.errors import InputError

DATA_FRAME = "DataFrame"
"""What messages and reports call a DataFrame."""

_MAX_EXTENSIONS_SHOWN = 12

# Fewer columns of numbers than these are notes, such as age and weight, and not features.
_MIN_FEATURES_BESIDE_AUDIO = 60
_MIN_FEATURES_BESIDE_MISSING_AUDIO = 20
_MAX_LEADING_FOLDERS = 40

_PARTITION = "|".join(PARTITIONS)
_PARTITION_FILE_NAME = re.compile(
    rf"(?P<partition_first>{_PARTITION})(?:[_ -](?P<label_last>.+))?"
    rf"|(?P<label_first>.+)[_ -](?P<partition_last>{_PARTITION})",
    re.IGNORECASE,
)
"""A file name such as `train_pain`, `pain_train` or `test`."""

# Columns that are needed only while the tables are read.
_PLACE = "place"
_FILE_LABEL = "named label"


def read_corpus(path: Path, label: str | None = "label", subject: str | None = None) -> Manifest:
    """Read a corpus of any layout.

    `label` is the column that is to be predicted, or None if no label is needed. `subject` is the value of `--subject`.
    """
    if is_table(path):
        return _read_one_table(path, label, subject)
    if is_table_folder(path):
        return _read_table_folder(path, label, subject)
    if path.is_dir():
        if subject:
            raise InputError(f"--subject names a column, and {path} has no manifest. For names, use --subject-pattern.")
        return _read_class_folders(path)
    raise InputError(f"{path} is not a corpus. Give a folder of class folders, or a table: {', '.join(SUFFIXES)}.")


def read_frame(frame: pd.DataFrame, label: str | None, subject: str | None = None) -> Manifest:
    """Read a DataFrame as a table. Any paths in it start from the working folder."""
    return _manifest_from_table(table_from_frame(frame, Path.cwd() / DATA_FRAME, label).with_subject(subject))


def is_table(path: Path) -> bool:
    """Return whether the path is a table, or a folder with a manifest."""
    if path.is_dir():
        return _find_manifest(path) is not None
    return path.suffix.lower() in SUFFIXES


def is_table_folder(path: Path) -> bool:
    """Return whether the path is a folder with tables, but with no manifest and no audio."""
    return path.is_dir() and _find_manifest(path) is None and bool(_find_tables(path)) and not find_audio(path)


def describe_unread_files(folder: Path, used: Iterable[Path]) -> list[str]:
    """Return a note that counts the folder's other files by extension, or no note if there are none.

    These are the files, at any depth, that are neither `used` nor named as the label file of one that is.
    """
    used_paths = {path.absolute() for path in [*used, folder / MARKER]}
    used_names = {(path.parent, casefold(name)) for path in used_paths for name in (path.name, path.stem)}

    extensions: Counter[str] = Counter()
    for file in walk_files(folder.absolute()):
        extension = file.suffix.lower()
        is_label_file = (file.parent, recording_name(file)) in used_names
        if file not in used_paths and not is_label_file:
            extensions[extension or "without an extension"] += 1
    if not extensions:
        return []

    counts = [f"{count:,} {extension}" for extension, count in extensions.most_common()]
    total = extensions.total()
    verb = "was" if total == 1 else "were"
    return [f"{count_noun(total, 'other file')} {verb} not read: {abbreviate(counts, _MAX_EXTENSIONS_SHOWN)}."]


# Class folders, which may lie under `train/` and `test/`


def _read_class_folders(path: Path) -> Manifest:
    """Return a clip for each audio file, with the label and the partition that its folders name."""
    files = find_audio(path)
    notes = describe_unread_files(path, files)
    if not files:
        raise InputError(" ".join([f"There is no audio in {path}.", *notes, "Give a folder of sound or video files."]))

    names = [file.relative_to(path) for file in files]
    clips = {
        "clip": [name.as_posix() for name in names],
        "path": files,
        "label": _find_labels(names),
        "partition": [_find_partition(name) for name in names],
    }
    return Manifest(pd.DataFrame(clips), notes=notes)


def _find_labels(names: list[Path]) -> list[str]:
    folders = [[part for part in name.parent.parts if not parse_partition(part)] for name in names]
    # Unpacking an archive often wraps the classes in one more folder.
    while len({parts[0] for parts in folders if parts}) == 1 and any(len(parts) > 1 for parts in folders):
        folders = [parts[1:] for parts in folders]
    return [parts[0] if parts else "" for parts in folders]


def _find_partition(name: Path) -> str:
    return next((part for part in name.parent.parts if parse_partition(part)), "")


# One table, which either lists audio files or holds their features


def _read_one_table(path: Path, label: str | None, subject: str | None) -> Manifest:
    """Read a table, or the manifest in a folder."""
    manifest_file = _find_manifest(path) if path.is_dir() else None
    table = read_table(manifest_file or path, label).with_subject(subject)
    manifest = _manifest_from_table(table)
    if not path.is_dir() or manifest.kind == "table":
        return manifest
    used = [table.path, *manifest.clips["path"], *map(Path, manifest.clips.get(label_files.COLUMN, ()))]
    return replace(manifest, notes=manifest.notes + describe_unread_files(path, used))


def _find_manifest(folder: Path) -> Path | None:
    """Return the folder's table called `manifest`, if it has one."""
    found = [path for path in folder.iterdir() if path.stem.lower() == "manifest" and path.suffix.lower() in SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} has several manifests: {abbreviate(sorted(found))}. Give one of them as --data.")
    return found[0] if found else None


def _manifest_from_table(table: Table) -> Manifest:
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
    return _read_features([table])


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
    clips = standardise_columns(table.annotations(), str(table.path))
    missing = clips.drop(paths.index).reindex(columns=["subject"], fill_value="")
    missing = missing.assign(clip=[entry.clip for entry in skipped], other_class=False)
    clips = clips.loc[paths.index].assign(clip=names, path=paths)

    if label_files.COLUMN in clips:
        found = finder.find_all(clips[label_files.COLUMN])
        as_written = found.written.map(lambda name: folder / name.replace("\\", "/") if name else "")
        clips[label_files.COLUMN] = found.paths.fillna(as_written).map(str)
        notes = notes + found.notes
    return Manifest(clips, skipped, notes=list(dict.fromkeys([*table.notes, *notes])), listed=missing)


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


# Tables of features: one, or a folder with `train_<class>.csv` and `test_<class>.csv`


def _read_table_folder(path: Path, label: str | None, subject: str | None) -> Manifest:
    """Read the folder's only table, or those whose names give a partition."""
    files = _find_tables(path)
    used = files if len(files) == 1 else [file for file in files if _PARTITION_FILE_NAME.fullmatch(file.stem)]
    if not used:
        raise InputError(f"{path} has no audio, and no train_<class> table. Give one of {abbreviate(files)} as --data.")

    manifest = _read_features([read_table(file, label).with_subject(subject) for file in used])
    skipped = [Skipped(file.name, "not read: its name has no `train` or `test`") for file in files if file not in used]
    return replace(manifest, skipped=skipped, notes=manifest.notes + describe_unread_files(path, files))


def _find_tables(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt" and not path.name.startswith((".", "~$"))
    ]


def _read_features(tables: Sequence[Table]) -> Manifest:
    """Return a clip for each row of the tables, with the features in the first table's order."""
    clips = pd.concat([_read_clips(table, is_one_of_several=len(tables) > 1) for table in tables]).fillna("")
    if _names_give_labels(clips):
        clips["label"] = clips[_FILE_LABEL]

    first = tables[0]
    blocks: list[np.ndarray] = []
    for table in tables:
        _check_features(table, first)
        blocks.append(table.numbers.take(pd.Index(table.number_names).get_indexer(first.number_names), axis=1))

    clips = _name_clips(clips).drop(columns=[_PLACE, _FILE_LABEL]).assign(position=np.arange(len(clips)))
    unused = [
        name
        for name in first.text
        if name
        and not find_role(name, first.label or "label")
        and "sha256" not in name
        and casefold(name) != first.subject
    ]
    notes = list(dict.fromkeys(note for table in tables for note in table.notes))
    if unused:
        notes.append(f"Not features, as they hold text, ids or times: {abbreviate(unused, 12)}.")
    return Manifest(clips, notes=notes, kind="table", features=np.concatenate(blocks), feature_names=first.number_names)


def _names_give_labels(clips: pd.DataFrame) -> bool:
    """Return whether the tables' names say more than their labels, which in openSMILE's export may be a placeholder."""
    labels = {casefold(label) for label in clips.get("label", ()) if not is_blank(label)}
    if clips[_FILE_LABEL].nunique() > 1:
        return len(labels) < 2
    return bool(clips[_FILE_LABEL].any()) and labels <= {"unknown", "unassigned"}


def _read_clips(table: Table, is_one_of_several: bool) -> pd.DataFrame:
    clips = table.annotations()
    name_columns = table.columns_for("file") + table.columns_for("name")
    clips["clip"] = name_columns[0].str.replace("\\", "/", regex=False) if name_columns else ""
    prefix = f"{table.path.name} " if is_one_of_several else ""
    clips[_PLACE] = [f"{prefix}row {row}" for row in clips.index]

    clips[_FILE_LABEL] = ""
    match = _PARTITION_FILE_NAME.fullmatch(table.path.stem)
    if match:
        clips[_FILE_LABEL] = match["label_last"] or match["label_first"] or ""
        if is_one_of_several:
            clips["partition"] = match["partition_first"] or match["partition_last"]
    return clips


def _check_features(table: Table, first: Table) -> None:
    if table.bad_number:
        raise InputError(table.bad_number)
    if not table.number_names:
        raise InputError(f"{table.path} has no `file` column to name audio, and no columns of numbers as features.")

    names = pd.Index(table.number_names)
    if repeated := names[names.duplicated()].tolist():
        raise InputError(f"{table.path} has several columns called {abbreviate(repeated)}. Give each its own name.")
    if unshared := sorted(set(first.number_names) ^ set(table.number_names)):
        raise InputError(f"{first.path} and {table.path} have different features: {abbreviate(unshared)}.")


def _name_clips(clips: pd.DataFrame) -> pd.DataFrame:
    """Keep the user's name for each row as `row_name`, and make `clip` unique with the row's place if need be."""
    names = clips["clip"]
    # openSMILE calls every row 'unknown' unless it is told otherwise.
    all_have_one_name = len(names) > 1 and names.nunique() == 1
    is_placeholder = (names.map(casefold) == "unknown") | all_have_one_name

    is_ambiguous = names.duplicated(keep=False) & (names != "")
    unique_names = names.mask(is_ambiguous, names + " (" + clips[_PLACE] + ")")
    unique_names = unique_names.mask(unique_names == "", clips[_PLACE])
    return clips.assign(row_name=names.mask(is_placeholder, ""), clip=unique_names)
