"""One folder for each class, which may lie under `train/` and `test/`."""

from pathlib import Path

import pandas as pd

from cry_experiments.data.manifest import Manifest
from cry_experiments.data.other_files import other_files, other_files_notes
from cry_experiments.data.partitions import partition_named
from feature_store.audio import find_audio
from feature_store.errors import InputError


def read(path: Path) -> Manifest:
    files = find_audio(path)
    notes = other_files_notes(other_files(path, files))
    if not files:
        raise InputError(" ".join([f"There is no audio in {path}.", *notes, "Give a folder of sound or video files."]))
    names = [file.relative_to(path) for file in files]
    folders = [[part for part in name.parent.parts if not partition_named(part)] for name in names]
    # Unpacking an archive often wraps the classes in one more folder.
    while len({parts[0] for parts in folders if parts}) == 1 and any(len(parts) > 1 for parts in folders):
        folders = [parts[1:] for parts in folders]
    clips = {
        "clip": [name.as_posix() for name in names],
        "path": files,
        "label": [parts[0] if parts else "" for parts in folders],
        "partition": [next((part for part in name.parent.parts if partition_named(part)), "") for name in names],
    }
    return Manifest(pd.DataFrame(clips), notes=notes)
