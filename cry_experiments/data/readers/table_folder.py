"""A folder without audio, of feature tables called `train_<class>.csv` and `test_<class>.csv`, or just one table."""

from dataclasses import replace
from pathlib import Path

from cry_experiments.common.text import abbreviate
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.readers._features import NAMED_PART, read_features
from cry_experiments.data.readers.folders import other_files, other_files_notes
from cry_experiments.data.readers.table import manifest_in
from cry_experiments.data.tables import SUFFIXES, read_table
from feature_store.audio import find_audio
from feature_store.errors import InputError


def accepts(path: Path) -> bool:
    return path.is_dir() and manifest_in(path) is None and bool(_tables_in(path)) and not find_audio(path)


def read(path: Path, label: str | None) -> Manifest:
    found = _tables_in(path)
    parts = found if len(found) == 1 else [file for file in found if NAMED_PART.fullmatch(file.stem)]
    if not parts:
        raise InputError(f"{path} has no audio, and no train_<class> table. Give one of {abbreviate(found)} as --data.")
    manifest = read_features([read_table(file, label) for file in parts])
    others = [Skipped(file.name, "not read: its name has no `train` or `test`") for file in found if file not in parts]
    return replace(manifest, skipped=others, notes=manifest.notes + other_files_notes(other_files(path, found)))


def _tables_in(folder: Path) -> list[Path]:
    return [
        path
        for path in sorted(folder.iterdir())
        if path.suffix.lower() in SUFFIXES and path.suffix.lower() != ".txt" and not path.name.startswith((".", "~$"))
    ]
