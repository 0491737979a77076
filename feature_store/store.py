"""The feature store: a cache of features, keyed by a file's content and the extractor's settings."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from feature_store.audio import Span
from feature_store.errors import UnusableAudioError
from feature_store.extraction import FileRequest, Progress, Row, clip_key, extract
from feature_store.extractors import BaseExtractor, StreamExtractor
from feature_store.parts import Part, Recording, StoredFrames, read_parts, write_part
from feature_store.runtime.files import file_digest, short_digest
from feature_store.runtime.workers import Workers

_MAX_SECONDS_OF_FRAMES_PER_REQUEST = 7200


class Clip(NamedTuple):
    """A file, or a segment of one, whose features are wanted."""

    path: Path
    span: Span | None = None
    digest: str | None = None
    """The file's digest, if it is known already."""


@dataclass(frozen=True)
class Features:
    """The features of the usable clips, a row for each, in the order in which they were asked for.

    Attributes:
        recordings: Each row's key and audio properties.
        values: A matrix. For frames it is a vector of objects, each of which `np.asarray` turns into a matrix.
        names: The features' names.
        unusable: Why each other clip has no row, by its position among the clips that were asked for.
        extracted: How many of the rows were not in the store yet.
    """

    recordings: list[Recording]
    values: np.ndarray
    names: list[str]
    unusable: dict[int, UnusableAudioError]
    extracted: int


class FeatureStore:
    """A folder of stored features. It extracts only those that it doesn't have yet."""

    def __init__(self, root: Path, workers: Workers = Workers(), by_products: Sequence[StreamExtractor] = ()) -> None:
        self.root = root
        self.workers = workers
        self._by_products = by_products

    def with_by_products(self, *extractors: StreamExtractor) -> "FeatureStore":
        """Return a store that also fills these extractors' rows from the clips that it decodes for another."""
        return FeatureStore(self.root, self.workers, extractors)

    def folder(self, extractor: BaseExtractor) -> Path:
        """Return the folder that holds an extractor's rows."""
        return self.root / f"{extractor.name}-{short_digest(dict(extractor.settings))}"

    def features(
        self,
        clips: Sequence[Path | Clip],
        extractor: BaseExtractor,
        progress: Progress = lambda done, total: None,
        in_memory: bool = False,
    ) -> Features:
        """Return the clips' features, extracting and storing any that are missing.

        Each batch is written as it is ready, so a killed extraction loses a few seconds. Frames stay on disk until
        they are used, unless `in_memory` is set.
        """
        asked = [clip if isinstance(clip, Clip) else Clip(clip) for clip in clips]
        digests, unreadable = _digest_files(asked)
        unusable = {position: unreadable[clip.path] for position, clip in enumerate(asked) if clip.path in unreadable}

        keys = [clip_key(digests.get(clip.path, ""), clip.span) for clip in asked]
        collector = self._read(keys, extractor, in_memory)
        n_stored = len(collector.recordings)

        missing = [asked[positions[0]] for positions in collector.missing.values() if positions[0] not in unusable]
        names = extractor.feature_names() if missing else []
        requests = self._add_by_products(_make_requests(missing, digests, extractor.framewise))
        for batch in extract(requests, extractor, self.workers, progress):
            rows = []
            for key, outcome in batch.items():
                if isinstance(outcome, Row):
                    rows.append(outcome)
                else:
                    unusable |= dict.fromkeys(collector.missing[key], outcome)
            if rows:
                values = [row.values for row in rows]
                part = Part(extractor.name, extractor.settings, names, [row.recording for row in rows])
                path = write_part(self.folder(extractor), part, values)
                collector.add(path, part, values)
                self._write_by_products(rows)

        usable = sorted(collector.recordings)
        return Features(
            recordings=[collector.recordings[position] for position in usable],
            values=collector.values[usable] if collector.missing else collector.values,
            names=collector.names,
            unusable=unusable,
            extracted=len(usable) - n_stored,
        )

    def _read(self, keys: Sequence[str], extractor: BaseExtractor, in_memory: bool = False) -> "_RowCollector":
        """Collect the rows that are stored already."""
        collector = _RowCollector(keys, extractor.framewise, in_memory)
        for path, part, values in read_parts(self.folder(extractor), collector.missing):
            collector.add(path, part, values)
            if not collector.missing:
                break
        return collector

    def _add_by_products(self, requests: list[FileRequest]) -> list[FileRequest]:
        """Return the requests, each asking also for the by-products that aren't stored for its file yet."""
        whole_files = [request.digest for request in requests if not request.spans]
        if not whole_files:
            return requests

        missing = [(extractor, self._read(whole_files, extractor).missing) for extractor in self._by_products]
        extended = []
        for request in requests:
            by_products = tuple(extractor for extractor, keys in missing if request.digest in keys)
            extended.append(request._replace(by_products=by_products))
        return extended

    def _write_by_products(self, rows: list[Row]) -> None:
        for extractor in self._by_products:
            found = [row for row in rows if extractor.name in row.by_products]
            if not found:
                continue
            # A stream extractor that runs alone stores no loudness, and these rows must be the same.
            recordings = [replace(row.recording, loudness=np.nan) for row in found]
            part = Part(extractor.name, extractor.settings, extractor.feature_names(), recordings)
            write_part(self.folder(extractor), part, [row.by_products[extractor.name] for row in found])


class _RowCollector:
    """The rows for a list of keys, filled in from parts in whatever order those come.

    Attributes:
        missing: For each key that has no row yet, its positions in the list.
        recordings: What has been found so far, by position.
    """

    def __init__(self, keys: Sequence[str], framewise: bool, in_memory: bool) -> None:
        self.missing: dict[str, list[int]] = defaultdict(list)
        for position, key in enumerate(keys):
            self.missing[key].append(position)
        self.recordings: dict[int, Recording] = {}
        self.names: list[str] = []
        self.values: np.ndarray = np.empty(len(keys), object) if framewise else np.empty((len(keys), 0))
        self._leave_on_disk = framewise and not in_memory

    def add(self, path: Path, part: Part, values: Sequence[np.ndarray]) -> None:
        if not self.names and self.values.ndim == 2:  # the first part tells the matrix's width
            self.values = np.empty((len(self.values), len(part.feature_names)), np.float32)
        self.names = part.feature_names

        for row, (recording, row_values) in enumerate(zip(part.recordings, values, strict=True)):
            key = recording.file_sha256
            for position in self.missing.pop(key, ()):
                self.recordings[position] = recording
                self.values[position] = StoredFrames(path, key, row) if self._leave_on_disk else row_values


def _digest_files(clips: Sequence[Clip]) -> tuple[dict[Path, str], dict[Path, UnusableAudioError]]:
    """Return the digests of the clips' files, and the errors of the files that can't be read."""
    digests = {}
    unreadable = {}
    for path in {clip.path for clip in clips if not clip.digest}:
        try:
            digests[path] = file_digest(path)
        except OSError as error:
            unreadable[path] = UnusableAudioError(f"unreadable: {error.strerror}")
    digests |= {clip.path: clip.digest for clip in clips if clip.digest}
    return digests, unreadable


def _make_requests(clips: Sequence[Clip], digests: dict[Path, str], framewise: bool) -> list[FileRequest]:
    """Group clips so that a file is read once for all its segments, or again if their frames would fill the memory."""
    requests: dict[tuple[Path, float | None], FileRequest] = {}
    seconds_of_frames: dict[Path, float] = defaultdict(float)
    for path, span, _ in clips:
        if span is None:
            requests.setdefault((path, None), FileRequest(path, digests[path], []))
            continue
        reading = seconds_of_frames[path] // _MAX_SECONDS_OF_FRAMES_PER_REQUEST
        request = requests.setdefault((path, reading), FileRequest(path, digests[path], []))
        request.spans.append(span)
        if framewise:
            seconds_of_frames[path] += span.end - span.start
    return list(requests.values())
