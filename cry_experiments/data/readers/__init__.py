"""The layouts of a corpus on disk. The reader of each returns a `Manifest`."""

from pathlib import Path

from cry_experiments.data.manifest import Manifest
from cry_experiments.data.readers import folders, table, table_folder
from cry_experiments.data.tables import SUFFIXES
from feature_store.errors import InputError


def read_corpus(path: Path, label: str | None = "label") -> Manifest:
    """Read a corpus of any layout. `label` is the column that is to be predicted, or None if no label is needed."""
    if table.accepts(path):
        return table.read(path, label)
    if table_folder.accepts(path):
        return table_folder.read(path, label)
    if path.is_dir():
        return folders.read(path)
    raise InputError(f"{path} is not a corpus. Give a folder of class folders, or a table: {', '.join(SUFFIXES)}.")
