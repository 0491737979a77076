"""Features keyed by content and extractor settings. Only what is missing is computed."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feature_store.audio import Span
from feature_store.errors import UnusableAudioError
from feature_store.extraction import FileRequest, Progress, Row, extract, key_of
from feature_store.extractors import BaseExtractor, StreamExtractor
from feature_store.parts import Part, Recording, StoredFrames, read_parts, write_part
from feature_store.runtime.files import file_digest, short_digest
from feature_store.runtime.workers import Workers

_SECONDS_OF_FRAMES_AT_ONCE = 7200


class Clip(NamedTuple):
    path: Path
    span: Span | None = None
    digest: str | None = None
    """Of the file, if it is known already."""


@dataclass(frozen=True)
class Features:
    """One row for each usable clip, in the order asked for."""

    recordings: list[Recording]
    values: np.ndarray
    """A matrix or, for frames, a vector of what `np.asarray` makes matrices of."""
    names: list[str]
    unusable: dict[int, UnusableAudioError]
    """The reasons, by the clips' positions."""
    extracted: int


class RowCollector:
    """Rows for a list of keys, filled from parts in whatever order those come."""

    def __init__(self, keys: Sequence[str], framewise: bool, in_memory: bool) -> None:
        self.wanted: dict[str, list[int]] = defaultdict(list)
        for row, key in enumerate(keys):
            self.wanted[key].append(row)
        self.recordings: dict[int, Recording] = {}
        self.names: list[str] = []
        self.values: np.ndarray = np.empty(len(keys), object) if framewise else np.empty((len(keys), 0))
        self._on_disk = framewise and not in_memory

    def take(self, path: Path, part: Part, values: Sequence[np.ndarray]) -> None:
        if not self.names and self.values.ndim == 2:
            self.values = np.empty((len(self.values), len(part.feature_names)), np.float32)
        self.names = part.feature_names
        for place, (recording, own) in enumerate(zip(part.recordings, values, strict=True)):
            for row in self.wanted.pop(recording.file_sha256, ()):
                self.recordings[row] = recording
                self.values[row] = StoredFrames(path, recording.file_sha256, place) if self._on_disk else own


class FeatureStore:
    def __init__(self, root: Path, workers: Workers = Workers(), by_products: Sequence[StreamExtractor] = ()) -> None:
        self.root, self.workers, self._by_products = root, workers, by_products

    def with_by_products(self, *extractors: StreamExtractor) -> "FeatureStore":
        """Gives a store that also fills these extractors' rows from the clips that it decodes for another."""
        return FeatureStore(self.root, self.workers, extractors)

    def folder(self, extractor: BaseExtractor) -> Path:
        return self.root / f"{extractor.name}-{short_digest(dict(extractor.settings))}"

    def read(self, keys: Sequence[str], extractor: BaseExtractor, in_memory: bool = False) -> RowCollector:
        collector = RowCollector(keys, extractor.framewise, in_memory)
        for found in read_parts(self.folder(extractor), collector.wanted):
            collector.take(*found)
            if not collector.wanted:
                break
        return collector

    def features(
        self,
        clips: Sequence[Path | Clip],
        extractor: BaseExtractor,
        progress: Progress = lambda done, total: None,
        in_memory: bool = False,
    ) -> Features:
        """Each batch is written as it is ready, so a killed extraction loses a few seconds."""
        asked = [clip if isinstance(clip, Clip) else Clip(clip) for clip in clips]
        digests, unreadable = _digests({clip.path for clip in asked if not clip.digest})
        digests |= {clip.path: clip.digest for clip in asked if clip.digest}
        unusable = {row: unreadable[clip.path] for row, clip in enumerate(asked) if clip.path in unreadable}
        found = self.read([key_of(digests.get(path, ""), span) for path, span, _ in asked], extractor, in_memory)
        cached = len(found.recordings)
        missing = [asked[rows[0]] for rows in found.wanted.values() if rows[0] not in unusable]
        names = extractor.feature_names() if missing else []
        requests = self._asking_for_by_products(_requests(missing, digests, extractor.framewise))

        for batch in extract(requests, extractor, self.workers, progress):
            unusable |= {
                row: why for key, why in batch.items() if not isinstance(why, Row) for row in found.wanted[key]
            }
            if rows := [row for row in batch.values() if isinstance(row, Row)]:
                recordings, values, _ = zip(*rows, strict=True)
                part = Part(extractor.name, extractor.settings, names, list(recordings))
                found.take(write_part(self.folder(extractor), part, values), part, values)
                self._write_by_products(rows)

        usable = sorted(found.recordings)
        return Features(
            recordings=[found.recordings[row] for row in usable],
            values=found.values[usable] if found.wanted else found.values,
            names=found.names,
            unusable=unusable,
            extracted=len(usable) - cached,
        )

    def _asking_for_by_products(self, requests: list[FileRequest]) -> list[FileRequest]:
        """Each request asks for those that aren't stored yet."""
        whole = [request.digest for request in requests if not request.spans]
        lacking = [(other, self.read(whole, other).wanted) for other in self._by_products if whole]
        return [
            request._replace(by_products=tuple(other for other, keys in lacking if request.digest in keys))
            for request in requests
        ]

    def _write_by_products(self, rows: list[Row]) -> None:
        for other in self._by_products:
            if own := [row for row in rows if other.name in row.by_products]:
                recordings = [replace(row.recording, loudness=np.nan) for row in own]  # as when it hears them alone
                part = Part(other.name, other.settings, other.feature_names(), recordings)
                write_part(self.folder(other), part, [row.by_products[other.name] for row in own])


def _digests(paths: set[Path]) -> tuple[dict[Path, str], dict[Path, UnusableAudioError]]:
    """Those of the files that can be read, and the reasons of those that can't."""
    digests, unreadable = {}, {}
    for path in paths:
        try:
            digests[path] = file_digest(path)
        except OSError as error:
            unreadable[path] = UnusableAudioError(f"unreadable: {error.strerror}")
    return digests, unreadable


def _requests(clips: Sequence[Clip], digests: dict[Path, str], framewise: bool) -> list[FileRequest]:
    """A file is read once for all of its segments, or again whenever their frames would take too much memory."""
    requests: dict[tuple[Path, float | None], FileRequest] = {}
    load: dict[Path, float] = defaultdict(float)
    for path, span, _ in clips:
        share = load[path] // _SECONDS_OF_FRAMES_AT_ONCE if span else None
        request = requests.setdefault((path, share), FileRequest(path, digests[path], []))
        if span:
            request.spans.append(span)
            load[path] += span.end - span.start if framewise else 0
    return list(requests.values())
