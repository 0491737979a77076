"""Lists, verifies and compacts a feature store. Each of these is safe to kill, and to run beside an extraction."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from feature_store.parts import Part, Recording, matches_its_name, part_paths, read_part, write_part

_BYTES_IN_A_PART = 2**26
_SECONDS_UNTIL_ABANDONED = 3600


@dataclass(frozen=True)
class StoredSet:
    """A summary of one folder of the store, which holds the rows of one extractor with one set of settings."""

    extractor: str
    clips: int
    features: int
    megabytes: float
    folder: Path
    parts: int
    damaged: list[Path]


def list_stored_sets(root: Path) -> list[StoredSet]:
    """Summarise each folder of a store. This reads every part, and checks it against its digest."""
    return [_summarise_folder(folder) for folder in sorted(root.glob("*/")) if part_paths(folder)]


def compact(folder: Path) -> None:
    """Merge a folder's parts into a few large ones, and delete damaged parts and abandoned temporary files.

    A part is deleted only once its rows are in another, so a kill at worst leaves some rows twice.
    """
    with FileLock(folder / ".compacting.lock"):
        merger = _Merger(folder)
        for path in sorted(part_paths(folder), key=lambda path: -path.stat().st_size):
            stored = read_part(path)
            if stored:
                merger.add(path, stored.part, stored.values)
            elif not matches_its_name(path):  # one that merely can't be read now must not be lost
                path.unlink()
        merger.flush()

        for leftover in folder.glob(".*.tmp"):
            if time.time() - leftover.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                leftover.unlink()


def _summarise_folder(folder: Path) -> StoredSet:
    keys: set[str] = set()
    n_features = 0
    n_bytes = 0
    n_intact = 0
    damaged = []
    for path in part_paths(folder):
        stored = read_part(path)
        if stored:
            keys.update(recording.file_sha256 for recording in stored.part.recordings)
            n_features = len(stored.part.feature_names)
            n_bytes += sum(row.nbytes for row in stored.values)
            n_intact += 1
        elif path.exists():  # otherwise it has just been compacted
            damaged.append(path)

    return StoredSet(
        extractor=folder.name.rpartition("-")[0],
        clips=len(keys),
        features=n_features,
        megabytes=round(n_bytes / 1e6, 1),
        folder=folder,
        parts=n_intact + len(damaged),
        damaged=damaged,
    )


class _Merger:
    """Gathers the rows of several parts, without repeats, and replaces those parts with one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[Path, Part] = {}
        self._recordings: list[Recording] = []
        self._values: list[np.ndarray] = []
        self._seen_keys: set[str] = set()
        # The same rows get the same name, so a merged part may take the place of a source, and must not be deleted.
        self._written: set[Path] = set()

    def add(self, path: Path, part: Part, values: list[np.ndarray]) -> None:
        self._sources[path] = part
        for recording, row in zip(part.recordings, values, strict=True):
            if recording.file_sha256 not in self._seen_keys:
                self._recordings.append(recording)
                self._values.append(row)
        self._seen_keys.update(recording.file_sha256 for recording in part.recordings)

        if sum(row.nbytes for row in self._values) >= _BYTES_IN_A_PART:
            self.flush()

    def flush(self) -> None:
        parts = list(self._sources.values())
        dropped_repeats = any(len(part.recordings) > len(self._recordings) for part in parts)
        if len(parts) > 1 or dropped_repeats:
            if self._recordings:
                merged = replace(parts[0], recordings=self._recordings)
                self._written.add(write_part(self._folder, merged, self._values))
            for path in self._sources.keys() - self._written:
                path.unlink()

        self._sources = {}
        self._recordings = []
        self._values = []
