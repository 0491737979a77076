"""A folder without audio, of feature tables called `train_<class>.csv` and `test_<class>.csv`, or just one table."""

from pathlib import Path

from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.readers._features import NAMED_PART, read_features
from cry_experiments.corpus.readers.table import manifest_in
from cry_experiments.corpus.tables import SUFFIXES, read_table
from feature_store.audio import find_audio


def accepts(path: Path) -> bool:
    return path.is_dir() and manifest_in(path) is None and bool(_tables_in(path)) and not find_audio(path)


def read(path: Path, label: str) -> Listing:
    return read_features([read_table(file, label) for file in _tables_in(path)])


def _tables_in(folder: Path) -> list[Path]:
    tables = [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt" and not path.name.startswith((".", "~$"))
    ]
    return tables if len(tables) == 1 else [path for path in tables if NAMED_PART.fullmatch(path.stem)]
