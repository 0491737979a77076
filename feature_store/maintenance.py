"""Listing, verifying and compacting a store. Each is safe to kill, and to run beside an extraction."""

import time
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from filelock import FileLock

from feature_store.parts import Part, Recording, is_as_written, part_paths, read_part, write_part

_BYTES_IN_A_PART = 2**26
_SECONDS_UNTIL_ABANDONED = 3600


@dataclass(frozen=True)
class StoredSet:
    extractor: str
    clips: int
    features: int
    megabytes: float
    folder: Path
    parts: int
    damaged: list[Path]


def list_stored_sets(root: Path) -> list[StoredSet]:
    """Reads every part, and checks it against its digest."""
    return [_inspect(folder) for folder in sorted(root.glob("*/")) if part_paths(folder)]


def _inspect(folder: Path) -> StoredSet:
    keys, width, size, sound, damaged = set[str](), 0, 0, 0, []
    for path in part_paths(folder):
        if found := read_part(path):
            keys |= {recording.file_sha256 for recording in found[0].recordings}
            width, size, sound = len(found[0].feature_names), size + sum(own.nbytes for own in found[1]), sound + 1
        elif path.exists():  # otherwise it has just been compacted
            damaged.append(path)
    name = folder.name.rpartition("-")[0]
    return StoredSet(name, len(keys), width, round(size / 1e6, 1), folder, sound + len(damaged), damaged)


def compact(folder: Path) -> None:
    """A part is deleted only once its rows are in another, so a kill at worst leaves some rows twice."""
    with FileLock(folder / ".compacting.lock"):
        merger = _Merger(folder)
        for path in sorted(part_paths(folder), key=lambda path: -path.stat().st_size):
            if found := read_part(path):
                merger.take(path, *found)
            elif not is_as_written(path):  # one that merely can't be read now must not be lost
                path.unlink()
        merger.write()
        for leftover in folder.glob(".*.tmp"):
            if time.time() - leftover.stat().st_mtime > _SECONDS_UNTIL_ABANDONED:
                leftover.unlink()


class _Merger:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._sources: dict[Path, Part] = {}
        self._rows: list[tuple[Recording, np.ndarray]] = []
        self._seen: set[str] = set()
        self._written: set[Path] = set()
        """The same rows get the same name, so a merged part may take the place of one that is listed."""

    def take(self, path: Path, part: Part, values: list[np.ndarray]) -> None:
        self._sources[path] = part
        rows = zip(part.recordings, values, strict=True)
        self._rows += [row for row in rows if row[0].file_sha256 not in self._seen]
        self._seen.update(recording.file_sha256 for recording in part.recordings)
        if sum(own.nbytes for _, own in self._rows) >= _BYTES_IN_A_PART:
            self.write()

    def write(self) -> None:
        parts, rows = list(self._sources.values()), self._rows
        if len(parts) > 1 or any(len(part.recordings) > len(rows) for part in parts):
            merged = replace(parts[0], recordings=[recording for recording, _ in rows])
            if rows:
                self._written.add(write_part(self._folder, merged, [values for _, values in rows]))
            for path in self._sources.keys() - self._written:
                path.unlink()
        self._sources, self._rows = {}, []
