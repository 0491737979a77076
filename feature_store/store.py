"""Features keyed by content and extractor settings. Only what is missing is computed."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import numpy as np

from feature_store.audio import decode
from feature_store.errors import UnusableAudioError
from feature_store.extractors import Extractor, measure
from feature_store.files import file_digest, fingerprint
from feature_store.parts import Part, Recording, read_part, write_part
from feature_store.workers import workers

Progress = Callable[[int, int], None]
"""Called with the number of files done and the number to do."""

_SECONDS_BETWEEN_PARTS = 3
_FILES_WORTH_A_WORKER = 16


@dataclass(frozen=True)
class Features:
    """One row for each usable file, in the order asked for."""

    paths: list[Path]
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


class FeatureStore:
    def __init__(self, root: Path) -> None:
        self.root = root

    def folder(self, extractor: Extractor) -> Path:
        return self.root / f"{extractor.name}-{fingerprint(dict(extractor.settings))}"

    def features(
        self, paths: Sequence[Path], extractor: Extractor, jobs: int = 1, progress: Progress = lambda done, total: None
    ) -> Features:
        unusable: dict[Path, str] = {}
        rows_of: dict[str, list[int]] = defaultdict(list)
        for row, path in enumerate(paths):
            try:
                rows_of[file_digest(path)].append(row)
            except OSError as error:
                unusable[path] = f"unreadable: {error.strerror}"

        recordings: dict[int, Recording] = {}
        names: list[str] = []
        values: np.ndarray = np.empty((len(paths), 0), np.float32)

        def take(part: Part, part_values: list[np.ndarray]) -> None:
            nonlocal names, values
            if not names:
                names = part.feature_names
                values = (
                    np.empty(len(paths), object) if extractor.framewise else np.empty((len(paths), len(names)), "f")
                )
            for recording, vector in zip(part.recordings, part_values, strict=True):
                for row in rows_of.pop(recording.file_sha256, ()):
                    recordings[row], values[row] = recording, vector

        for stored in _read_parts(self.folder(extractor)):
            take(*stored)
        cached = len(recordings)
        missing = {digest: paths[rows[0]] for digest, rows in rows_of.items()}
        reasons: dict[str, str] = {}
        for fresh in self._extract(missing, extractor, jobs, progress, reasons):
            take(*fresh)
        unusable |= {paths[row]: reasons[digest] for digest, rows in rows_of.items() for row in rows}

        usable = sorted(recordings)
        return Features(
            paths=[paths[row] for row in usable],
            recordings=[recordings[row] for row in usable],
            values=values[usable] if unusable else values,
            names=names,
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

    def _extract(
        self, files: dict[str, Path], extractor: Extractor, jobs: int, progress: Progress, reasons: dict[str, str]
    ) -> Iterator[tuple[Part, list[np.ndarray]]]:
        """Writes a part every few seconds, so a killed extraction loses little. Refusals go into `reasons`."""
        pending: list[tuple[Recording, np.ndarray]] = []
        last_written = time.monotonic()
        for done, (digest, outcome) in enumerate(_measure_all(files, extractor, jobs), start=1):
            try:
                pending.append(outcome.result())
            except UnusableAudioError as error:
                reasons[digest] = str(error)
            progress(done, len(files))
            if pending and (done == len(files) or time.monotonic() - last_written > _SECONDS_BETWEEN_PARTS):
                part = Part(
                    extractor.name, extractor.settings, extractor.feature_names(), [entry[0] for entry in pending]
                )
                vectors = [entry[1] for entry in pending]
                write_part(self.folder(extractor), part, vectors)
                yield part, vectors
                pending, last_written = [], time.monotonic()


def _read_parts(folder: Path) -> Iterator[tuple[Part, list[np.ndarray]]]:
    """Damaged parts are passed over, so their rows count as missing and are extracted again."""
    return filter(None, map(read_part, sorted(folder.glob("part-*.parquet"))))


def _measure_all(
    files: dict[str, Path], extractor: Extractor, jobs: int
) -> Iterator[tuple[str, Future[tuple[Recording, np.ndarray]]]]:
    count = max(1, min(jobs, len(files) // _FILES_WORTH_A_WORKER))
    waiting = iter(files.items())
    running: dict[Future[tuple[Recording, np.ndarray]], str] = {}
    with workers(count) as executor:
        while True:
            for digest, path in islice(waiting, 4 * count - len(running)):
                running[executor.submit(_measure_file, path, digest, extractor)] = digest
            if not running:
                return
            for outcome in wait(running, return_when=FIRST_COMPLETED).done:
                yield running.pop(outcome), outcome


def _measure_file(path: Path, digest: str, extractor: Extractor) -> tuple[Recording, np.ndarray]:
    audio = decode(path)
    if file_digest(path) != digest:
        raise UnusableAudioError("unreadable: it changed while it was being read")
    recording = Recording(digest, audio.digest, audio.seconds, audio.source_rate, audio.codec, audio.loudness)
    return recording, measure(extractor, audio.samples)
