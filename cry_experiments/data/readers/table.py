"""One table, given by name or as a folder's `manifest`: it lists audio files, or it holds their features."""

from dataclasses import replace
from pathlib import Path

from cry_experiments.common.text import abbreviate
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.marks import label_files
from cry_experiments.data.readers._features import read_features
from cry_experiments.data.readers._manifest import read_manifest
from cry_experiments.data.readers.folders import other_files, other_files_notes
from cry_experiments.data.tables import SUFFIXES, read_table
from cry_experiments.data.tables.table import Table
from feature_store.errors import InputError

# Fewer columns of numbers than these are notes, such as age and weight, and not features.
_FEWEST_BESIDE_AUDIO = 60
_FEWEST_BESIDE_MISSING_AUDIO = 20


def manifest_in(folder: Path) -> Path | None:
    found = [path for path in folder.iterdir() if path.stem.lower() == "manifest" and path.suffix.lower() in SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} has several manifests: {abbreviate(sorted(found))}. Give one of them as --data.")
    return found[0] if found else None


def accepts(path: Path) -> bool:
    return manifest_in(path) is not None if path.is_dir() else path.suffix.lower() in SUFFIXES


def read(path: Path, label: str | None) -> Manifest:
    table = read_table((path.is_dir() and manifest_in(path)) or path, label)
    manifest = manifest_of(table)
    if not path.is_dir() or manifest.kind == "table":
        return manifest
    used = [table.path, *manifest.clips["path"], *map(Path, manifest.clips.get(label_files.COLUMN, ()))]
    others = other_files(path, used)
    return replace(manifest, notes=manifest.notes + other_files_notes(others))


def manifest_of(table: Table) -> Manifest:
    if table.filled_number_columns < _FEWEST_BESIDE_AUDIO:
        named = table.columns_for("file")
        others = [column for _, column in table.text.items() if column.str.contains(".", regex=False).any()]
        if manifest := read_manifest(table, named or others):
            return manifest
        if named and table.filled_number_columns < _FEWEST_BESIDE_MISSING_AUDIO:
            raise InputError(
                f"None of the files in {table.path} exists, such as '{named[0].iloc[0]}'. "
                f"Paths start from {table.path.parent}, and a file's name alone is not looked for there. "
                "If this is a table of features, call that column `name`."
            )
    return read_features([table])
