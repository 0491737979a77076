"""Lists, verifies, compacts and prunes a feature store. Each is safe to kill, and to run beside an extraction."""

import os
import time
from collections.abc import Collection, Set
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from feature_store.errors import InputError
from feature_store.parts import Part, Recording, matches_its_name, part_paths, read_digests, read_part, write_part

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
    with _lock(folder):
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


def remove_unused_parts(folder: Path, used_since: float) -> None:
    """Delete the parts that were neither written nor read since a time, in seconds since 1970."""
    with _lock(folder):
        for path in part_paths(folder):
            if path.stat().st_mtime < used_since:
                path.unlink()


def list_sounds(root: Path) -> dict[str, str]:
    """Return the digest of the sound of each file that has rows in a store, by the digest of the file."""
    sounds: dict[str, str] = {}
    for folder in root.glob("*/"):
        for path in part_paths(folder):
            sounds |= read_digests(path) or {}
    return sounds


def count_rows(folder: Path, digests: Set[str]) -> int:
    """Return how many rows `remove_rows` would remove. A damaged file counts as one."""
    parts = [read_part(path) for path in _find_files_with(folder, digests)]
    return sum(sum(_mark_rows(stored.part, digests)) if stored else 1 for stored in parts)


def remove_rows(folder: Path, digests: Set[str]) -> None:
    """Remove the rows of the files or sounds with these digests, and any damaged or unfinished part that has one.

    A part is deleted only once its other rows are in a new one.
    """
    with _lock(folder):
        for path in _find_files_with(folder, digests):
            stored = read_part(path) if path.suffix == ".parquet" else None
            if stored:
                kept = np.flatnonzero(~np.array(_mark_rows(stored.part, digests)))
                if len(kept):
                    rest = replace(stored.part, recordings=[stored.part.recordings[row] for row in kept])
                    _keep_last_use(write_part(folder, rest, [stored.values[row] for row in kept]), [path])
            elif matches_its_name(path):
                raise InputError(f"{path} is intact, but can't be read now. Try again.")
            del stored  # Windows deletes no file that is mapped
            path.unlink()


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".compacting.lock")


def _find_files_with(folder: Path, digests: Set[str]) -> list[Path]:
    paths = []
    for path in [*part_paths(folder), *folder.glob(".*.tmp")] if digests else []:
        stored = read_digests(path)
        if stored is None:
            content = path.read_bytes()  # parts are not compressed
            has_any = any(digest.encode() in content for digest in digests)
        else:
            has_any = not digests.isdisjoint([*stored, *stored.values()])
        if has_any:
            paths.append(path)
    return paths


def _mark_rows(part: Part, digests: Set[str]) -> list[bool]:
    keys = [(recording.file_sha256, recording.audio_sha256) for recording in part.recordings]
    return [any(key.partition(":")[0] in digests for key in pair) for pair in keys]


def _keep_last_use(path: Path, sources: Collection[Path]) -> None:
    """Give a part the time of those that it was made from, as rewriting is no use of its rows."""
    last_use = max(source.stat().st_mtime for source in sources)
    os.utime(path, (last_use, last_use))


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
                written = write_part(self._folder, merged, self._values)
                _keep_last_use(written, self._sources)
                self._written.add(written)
            for path in self._sources.keys() - self._written:
                path.unlink()

        self._sources = {}
        self._recordings = []
        self._values = []
