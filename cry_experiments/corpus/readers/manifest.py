"""A table with a row for each audio file."""

from pathlib import Path, PureWindowsPath

from cry_experiments.corpus.listing import Listing, Skipped
from cry_experiments.corpus.tables import read_table
from cry_experiments.text import some
from feature_store.errors import InputError

_SUFFIXES = (".csv", ".tsv", ".txt")


def manifest_in(folder: Path) -> Path | None:
    found = [path for path in folder.iterdir() if path.stem.lower() == "manifest" and path.suffix.lower() in _SUFFIXES]
    if len(found) > 1:
        raise InputError(f"{folder} has several manifests: {some(found)}. Give one of them as --data.")
    return found[0] if found else None


def accepts(path: Path) -> bool:
    return manifest_in(path) is not None if path.is_dir() else path.suffix.lower() in _SUFFIXES


def read(path: Path) -> Listing:
    manifest = (path.is_dir() and manifest_in(path)) or path
    table = read_table(manifest)
    names = table["file"].map(lambda file: PureWindowsPath(file).as_posix())
    clips = table.drop(columns="file").assign(clip=names, path=[manifest.parent / name for name in names])
    found = clips["path"].map(Path.is_file)
    if not found.any():
        raise InputError(f"None of the files in {manifest} exists. Paths start from the manifest's folder.")
    missing = [Skipped(name, f"missing: no such file (row {row})") for row, name in clips["clip"][~found].items()]
    return Listing(clips[found], missing)
