"""Reads a folder of class folders, which may lie under `train/` and `test/`, and notes the files that are not read."""

from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.data.manifest import Manifest, parse_partition
from cry_experiments.data.marks import label_files
from cry_experiments.data.named.synthetic import MARKER
from feature_store.audio import find_audio
from feature_store.audio.files import walk_files
from feature_store.errors import InputError

_MAX_EXTENSIONS_SHOWN = 12


def read(path: Path) -> Manifest:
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


def describe_unread_files(folder: Path, used: Iterable[Path]) -> list[str]:
    """Return a note that counts the folder's other files by extension, or no note if there are none.

    These are the files, at any depth, that are neither `used` nor named as the label file of one that is.
    """
    used_paths = {path.absolute() for path in [*used, folder / MARKER]}
    used_names = {(path.parent, casefold(name)) for path in used_paths for name in (path.name, path.stem)}

    extensions: Counter[str] = Counter()
    for file in walk_files(folder.absolute()):
        extension = file.suffix.lower()
        is_label_file = extension in label_files.SUFFIXES and (file.parent, casefold(file.stem)) in used_names
        if file not in used_paths and not is_label_file:
            extensions[extension or "without an extension"] += 1
    if not extensions:
        return []

    counts = [f"{count:,} {extension}" for extension, count in extensions.most_common()]
    total = extensions.total()
    verb = "was" if total == 1 else "were"
    return [f"{count_noun(total, 'other file')} {verb} not read: {abbreviate(counts, _MAX_EXTENSIONS_SHOWN)}."]


def _find_labels(names: list[Path]) -> list[str]:
    folders = [[part for part in name.parent.parts if not parse_partition(part)] for name in names]
    # Unpacking an archive often wraps the classes in one more folder.
    while len({parts[0] for parts in folders if parts}) == 1 and any(len(parts) > 1 for parts in folders):
        folders = [parts[1:] for parts in folders]
    return [parts[0] if parts else "" for parts in folders]


def _find_partition(name: Path) -> str:
    return next((part for part in name.parent.parts if parse_partition(part)), "")
