"""One table, given by name or as a folder's `manifest`: it lists audio files, or it holds their features."""

from contextlib import suppress
from pathlib import Path

from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.readers._features import read_features
from cry_experiments.corpus.readers._manifest import read_manifest
from cry_experiments.corpus.tables import SUFFIXES, read_table
from cry_experiments.text import some
from feature_store.errors import InputError

_FEWEST_FEATURES = 20
"""Beside a column of files, fewer numbers than this are notes such as age and weight."""


def manifest_in(folder: Path) -> Path | None:
    found = [path for path in folder.iterdir() if path.stem.lower() == "manifest" and path.suffix.lower() in SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} has several manifests: {some(sorted(found))}. Give one of them as --data.")
    return found[0] if found else None


def accepts(path: Path) -> bool:
    return manifest_in(path) is not None if path.is_dir() else path.suffix.lower() in SUFFIXES


def read(path: Path, label: str) -> Listing:
    table = read_table((path.is_dir() and manifest_in(path)) or path, label)
    if len(table.number_names) < _FEWEST_FEATURES:
        if files := table.columns_for("file"):
            return read_manifest(table, files)
        for _, column in table.text.items():
            if column.str.contains(".", regex=False).any():
                with suppress(InputError):  # under any other name, a column lists files only if they exist
                    return read_manifest(table, [column])
    return read_features([table])
