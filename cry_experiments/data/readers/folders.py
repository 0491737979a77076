"""One folder for each class, which may lie under `train/` and `test/`."""

from collections import Counter
from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.data.manifest import Manifest, parse_partition
from cry_experiments.data.marks import label_files
from cry_experiments.data.named.synthetic import MARKER
from feature_store.audio import find_audio
from feature_store.audio.files import walk_files
from feature_store.errors import InputError


def read(path: Path) -> Manifest:
    files = find_audio(path)
    notes = other_files_notes(other_files(path, files))
    if not files:
        raise InputError(" ".join([f"There is no audio in {path}.", *notes, "Give a folder of sound or video files."]))
    names = [file.relative_to(path) for file in files]
    folders = [[part for part in name.parent.parts if not parse_partition(part)] for name in names]
    # Unpacking an archive often wraps the classes in one more folder.
    while len({parts[0] for parts in folders if parts}) == 1 and any(len(parts) > 1 for parts in folders):
        folders = [parts[1:] for parts in folders]
    clips = {
        "clip": [name.as_posix() for name in names],
        "path": files,
        "label": [parts[0] if parts else "" for parts in folders],
        "partition": [next((part for part in name.parent.parts if parse_partition(part)), "") for name in names],
    }
    return Manifest(pd.DataFrame(clips), notes=notes)


_KINDS_SHOWN = 12


def other_files(folder: Path, used: Iterable[Path]) -> list[Path]:
    """The files at any depth that are neither in `used` nor named as a label file of one of those."""
    taken = {path.absolute() for path in [*used, folder / MARKER]}
    names = {(path.parent, casefold(name)) for path in taken for name in (path.name, path.stem)}
    return [
        file
        for file in walk_files(folder.absolute())
        if file not in taken
        and not (file.suffix.lower() in label_files.SUFFIXES and (file.parent, casefold(file.stem)) in names)
    ]


def other_files_notes(files: Collection[Path]) -> list[str]:
    """One sentence that counts the files by extension, or none if there are no files."""
    if not files:
        return []
    kinds = Counter(file.suffix.lower() or "without an extension" for file in files).most_common()
    counts = abbreviate((f"{number:,} {kind}" for kind, number in kinds), _KINDS_SHOWN)
    return [f"{count_noun(len(files), 'other file')} {'was' if len(files) == 1 else 'were'} not read: {counts}."]
