"""Features keyed by content and extractor settings. Only what is missing is computed."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from feature_store.extraction import Progress, extract
from feature_store.extractors import Extractor
from feature_store.files import file_digest, fingerprint
from feature_store.parts import Part, Recording, read_part, write_part


@dataclass(frozen=True)
class Features:
    """One row for each usable file, in the order asked for."""

    recordings: list[Recording]
    values: np.ndarray
    """A matrix or, for a framewise extractor, a vector of matrices."""
    names: list[str]
    unusable: dict[Path, str]
    extracted: int


@dataclass(frozen=True)
class StoredSet:
    extractor: str
    clips: int
    features: int
    megabytes: float
    folder: Path


class Gathering:
    """Rows for a list of file digests, filled from parts in whatever order those come."""

    def __init__(self, digests: Sequence[str], framewise: bool) -> None:
        self.wanted: dict[str, list[int]] = defaultdict(list)
        for row, digest in enumerate(digests):
            self.wanted[digest].append(row)
        self.recordings: dict[int, Recording] = {}
        self.names: list[str] = []
        self.values: np.ndarray = np.empty(len(digests), object) if framewise else np.empty((len(digests), 0))

    def take(self, part: Part, values: Sequence[np.ndarray]) -> None:
        if not self.names and self.values.ndim == 2:
            self.values = np.empty((len(self.values), len(part.feature_names)), np.float32)
        self.names = part.feature_names
        for recording, own in zip(part.recordings, values, strict=True):
            for row in self.wanted.pop(recording.file_sha256, ()):
                self.recordings[row], self.values[row] = recording, own


class FeatureStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, extractor: Extractor) -> Path:
        return self.root / f"{extractor.name}-{fingerprint(dict(extractor.settings))}"

    def read(self, digests: Sequence[str], extractor: Extractor) -> Gathering:
        gathering = Gathering(digests, extractor.framewise)
        for part, values in _read_parts(self.folder(extractor)):
            gathering.take(part, values)
            if not gathering.wanted:
                break
        return gathering

    def features(
        self, paths: Sequence[Path], extractor: Extractor, jobs: int = 1, progress: Progress = lambda done, total: None
    ) -> Features:
        """Each batch is written as it is ready, so a killed extraction loses a few seconds."""
        unusable: dict[Path, str] = {}
        readable, digests = [], []
        for path in paths:
            try:
                digests.append(file_digest(path))
                readable.append(path)
            except OSError as error:
                unusable[path] = f"unreadable: {error.strerror}"

        found = self.read(digests, extractor)
        cached = len(found.recordings)
        missing = {digest: readable[rows[0]] for digest, rows in found.wanted.items()}
        for batch in extract(missing, extractor, jobs, progress):
            unusable |= {readable[row]: why for digest, why in batch.refusals.items() for row in found.wanted[digest]}
            if batch.recordings:
                part = Part(extractor.name, extractor.settings, extractor.feature_names(), batch.recordings)
                write_part(self.folder(extractor), part, batch.values)
                found.take(part, batch.values)

        usable = sorted(found.recordings)
        return Features(
            recordings=[found.recordings[row] for row in usable],
            values=found.values[usable] if found.wanted else found.values,
            names=found.names,
            unusable=unusable,
            extracted=len(usable) - cached,
        )

    def sets(self) -> list[StoredSet]:
        found = []
        for folder in sorted(self.root.glob("*/")):
            if parts := [part for part, _ in _read_parts(folder)]:
                clips = {recording.file_sha256 for part in parts for recording in part.recordings}
                megabytes = round(sum(path.stat().st_size for path in folder.glob("part-*")) / 1e6, 1)
                found.append(StoredSet(parts[0].extractor, len(clips), len(parts[0].feature_names), megabytes, folder))
        return found


def _read_parts(folder: Path) -> Iterator[tuple[Part, list[np.ndarray]]]:
    """Damaged parts are passed over, so their rows count as missing and are extracted again."""
    return filter(None, map(read_part, sorted(folder.glob("part-*.parquet"))))
