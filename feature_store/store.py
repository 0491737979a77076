"""The feature store: a cache of features, keyed by a file's content and the extractor's settings.

What it lacks is decoded and extracted by the workers, and written as it comes back.
"""

import socket
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from feature_store.audio import MAX_CLIP_SECONDS, SAMPLE_RATE, Span, Stream, check_audible, declared_seconds
from feature_store.errors import InputError, PastTheEndError, TooLongError, UnusableAudioError
from feature_store.extractors import BaseExtractor, Extractor, StreamExtractor
from feature_store.parts import Part, Recording, StoredFrames, read_parts, write_part
from feature_store.runtime import can_fork
from feature_store.runtime.files import file_digest, mark_used, short_digest
from feature_store.runtime.interruptions import allow_interruption
from feature_store.runtime.workers import Workers

TOO_LONG = f"too long: a clip may last {MAX_CLIP_SECONDS // 60} minutes. Cut it, as --segment cries and --window do"

_MAX_SECONDS_OF_FRAMES_PER_REQUEST = 7200
_SECONDS_BETWEEN_CHECKS = 0.2
_LONG_CLIP_SECONDS = 60
_SECONDS_IN_A_BATCH = 3
# A worker takes time to start, so it must have this much to do. A forked one starts sooner.
_MIN_CLIPS_PER_WORKER = 64
_MIN_CLIPS_PER_FORKED_WORKER = 8
_MIN_BYTES_PER_WORKER = 2**24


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
        unusable: Why each other clip has no row, by its position among the clips that were asked for.
        extracted: How many of the rows were not in the store yet.
    """

    recordings: list[Recording]
    values: np.ndarray
    names: list[str]
    unusable: dict[int, UnusableAudioError]
    extracted: int


class _FileRequest(NamedTuple):
    """The work to do on one file."""

    path: Path
    digest: str
    spans: list[Span]
    """The segments to extract. If there are none, the whole file is one clip."""
    by_products: tuple[BaseExtractor, ...] = ()
    """Other extractors to run on the same samples, if the file is decoded whole and at their rate."""


class Row(NamedTuple):
    """One clip's features."""

    recording: Recording
    values: np.ndarray
    by_products: Mapping[str, np.ndarray] = {}
    """What the request's other extractors found in the same samples, by their names."""


Batch = dict[str, Row | UnusableAudioError]
"""For each clip's key, its row or the reason why it has none."""

Progress = Callable[[int, int], None]
"""Called with the number of files done and the number to do."""


class FeatureStore:
    """A folder of stored features. It extracts only those that it doesn't have yet."""

    def __init__(self, root: Path, workers: Workers = Workers(), by_products: Sequence[BaseExtractor] = ()) -> None:
        self.root = root
        self.workers = workers
        self._by_products = by_products

    def with_by_products(self, *extractors: BaseExtractor) -> "FeatureStore":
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

        keys = [_clip_key(digests.get(clip.path, ""), clip.span) for clip in asked]
        collector = self._read(keys, extractor, in_memory)
        if not isinstance(extractor, StreamExtractor):
            unusable = _find_too_long(asked, collector.recordings) | unusable
        n_stored = len(collector.recordings.keys() - unusable.keys())

        missing = [asked[positions[0]] for positions in collector.missing.values() if positions[0] not in unusable]
        names = extractor.feature_names() if missing else []
        requests = self._add_by_products(_make_requests(missing, digests, extractor.framewise))
        for batch in _extract_batches(requests, extractor, self.workers, progress):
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

        usable = sorted(collector.recordings.keys() - unusable.keys())
        return Features(
            recordings=[collector.recordings[position] for position in usable],
            values=collector.values[usable] if unusable else collector.values,
            names=collector.names,
            unusable=unusable,
            extracted=len(usable) - n_stored,
        )

    def _read(self, keys: Sequence[str], extractor: BaseExtractor, in_memory: bool = False) -> "_RowCollector":
        """Collect the rows that are stored already."""
        collector = _RowCollector(keys, extractor.framewise, in_memory)
        for path, part, values in read_parts(self.folder(extractor), collector.missing):
            mark_used(path)
            collector.add(path, part, values)
            if not collector.missing:
                break
        return collector

    def _add_by_products(self, requests: list[_FileRequest]) -> list[_FileRequest]:
        """Return the requests, each asking also for the by-products that aren't stored for its file yet."""
        whole_files = [request.digest for request in requests if not request.spans]
        if not whole_files:
            return requests

        missing = [(extractor, self._read(whole_files, extractor).missing) for extractor in self._by_products]
        return [
            request._replace(by_products=tuple(extractor for extractor, keys in missing if request.digest in keys))
            for request in requests
        ]

    def _write_by_products(self, rows: list[Row]) -> None:
        for extractor in self._by_products:
            found = [row for row in rows if extractor.name in row.by_products]
            if not found:
                continue
            recordings = [row.recording for row in found]
            if isinstance(extractor, StreamExtractor):  # alone it stores no loudness, and these rows must be the same
                recordings = [replace(recording, loudness=np.nan) for recording in recordings]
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


def _find_too_long(clips: Sequence[Clip], stored: Mapping[int, Recording]) -> dict[int, UnusableAudioError]:
    """Return an error for each segment that is too long, and for such a clip that an earlier release has stored."""
    errors: dict[int, UnusableAudioError] = {}
    for position, (path, span, _) in enumerate(clips):
        if span and span.end - span.start > MAX_CLIP_SECONDS:
            seconds = declared_seconds(path)
            is_past_the_end = 0 < seconds < span.end - 1  # as when milliseconds are taken for seconds
            errors[position] = _past_the_end_error(seconds) if is_past_the_end else TooLongError(TOO_LONG)
        elif not span and position in stored and stored[position].seconds > MAX_CLIP_SECONDS:
            errors[position] = TooLongError(TOO_LONG)
    return errors


def _past_the_end_error(seconds: float) -> PastTheEndError:
    return PastTheEndError(f"past the end: the recording lasts {seconds:.2f} s")


def _make_requests(clips: Sequence[Clip], digests: dict[Path, str], framewise: bool) -> list[_FileRequest]:
    """Group clips so that a file is read once for all its segments, or again if their frames would fill the memory."""
    requests: dict[tuple[Path, float | None], _FileRequest] = {}
    seconds_of_frames: dict[Path, float] = defaultdict(float)
    for path, span, _ in clips:
        if span is None:
            requests.setdefault((path, None), _FileRequest(path, digests[path], []))
            continue
        reading = seconds_of_frames[path] // _MAX_SECONDS_OF_FRAMES_PER_REQUEST
        request = requests.setdefault((path, reading), _FileRequest(path, digests[path], []))
        request.spans.append(span)
        if framewise:
            seconds_of_frames[path] += span.end - span.start
    return list(requests.values())


# Decoding files and running an extractor on them, on all workers


def _extract_batches(
    requests: Sequence[_FileRequest], extractor: BaseExtractor, workers: Workers, progress: Progress
) -> Iterator[Batch]:
    """Carry out the requests, and yield a batch of finished rows every few seconds."""
    if not requests:
        return
    batch: Batch = {}
    started = time.monotonic()
    for done, rows in enumerate(_run_requests(requests, extractor, workers), start=1):
        batch |= rows
        if done == len(requests) or time.monotonic() - started > _SECONDS_IN_A_BATCH:
            yield batch
            batch = {}
            started = time.monotonic()
        progress(done, len(requests))  # last, as it may stop the work, and a long file's rows must not be lost


def _clip_key(digest: str, span: Span | None) -> str:
    """Return the key of a clip's row in the store: its file's digest, followed by its span if it is a segment."""
    return f"{digest}:{span.start:.3f}-{span.end:.3f}" if span else digest


def _run_requests(requests: Sequence[_FileRequest], extractor: BaseExtractor, workers: Workers) -> Iterator[Batch]:
    """Yield each file's rows as they are finished."""
    workers = _limit_workers(workers, requests)
    # Ctrl-C doesn't reach into openSMILE or Praat, but a worker can be killed.
    if workers.inline and not isinstance(extractor, StreamExtractor) and any(map(_has_long_clip, requests)):
        workers = replace(workers, separate=can_fork())

    # loky's manager thread fails if it is stopped with more work than its queue holds.
    if workers.inline:
        max_running = 1
    elif workers.cluster:
        max_running = 4 * workers.count
    else:
        max_running = 2 * workers.count

    waiting = iter(requests)
    running: set[Future[Batch]] = set()
    with workers.start() as executor:
        while True:
            for request in islice(waiting, max_running - len(running)):
                running.add(executor.submit(_run_request, request, extractor))
            if not running:
                return
            done, running = wait(running, _SECONDS_BETWEEN_CHECKS, FIRST_COMPLETED)
            if not done:
                allow_interruption()
            for future in done:
                yield future.result()


def _has_long_clip(request: _FileRequest) -> bool:
    seconds = [span.end - span.start for span in request.spans] or [declared_seconds(request.path)]
    return max(seconds) > _LONG_CLIP_SECONDS


def _limit_workers(workers: Workers, requests: Sequence[_FileRequest]) -> Workers:
    """Return only as many workers as are worth starting for these requests."""
    n_clips = sum(len(request.spans) or 1 for request in requests)
    n_bytes = sum(request.path.stat().st_size for request in requests)
    workers = workers.at_most(len(requests))
    min_clips = _MIN_CLIPS_PER_FORKED_WORKER if workers.forked else _MIN_CLIPS_PER_WORKER
    return workers.at_most(max(n_clips // min_clips, n_bytes // _MIN_BYTES_PER_WORKER))


def _run_request(request: _FileRequest, extractor: BaseExtractor) -> Batch:
    """Extract one file's rows. This runs on a worker."""
    if not request.path.exists():  # as a reason to leave the clip out, it would depend on which worker was asked
        raise InputError(f"{socket.gethostname()} doesn't see {request.path}. Workers need the audio at the same path.")

    try:
        if request.spans:
            rows = _extract_segments(request, cast(Extractor, extractor))
        else:
            rows = {request.digest: _extract_whole_file(request, extractor)}
    except TooLongError:
        return {request.digest: TooLongError(TOO_LONG)}
    except UnusableAudioError as error:
        keys = [_clip_key(request.digest, span) for span in request.spans] or [request.digest]
        return dict.fromkeys(keys, error.with_traceback(None))

    if any(isinstance(row, Row) for row in rows.values()) and file_digest(request.path) != request.digest:
        return dict.fromkeys(rows, UnusableAudioError("unreadable: it changed while it was being read"))
    return rows


def _extract_whole_file(request: _FileRequest, extractor: BaseExtractor) -> Row:
    by_products = {}
    if isinstance(extractor, StreamExtractor):
        stream = Stream(request.path)
        values = extractor.find(stream)
        loudness = np.nan
    else:
        stream = Stream(request.path, extractor.sample_rate, MAX_CLIP_SECONDS)
        samples = stream.read_all()
        if stream.rate == SAMPLE_RATE:
            by_products = {other.name: _extract_by_product(other, samples) for other in request.by_products}
        values = cast(Extractor, extractor).extract(samples)
        loudness = _rms_dbfs(samples)

    recording = Recording(request.digest, stream.digest, stream.seconds, stream.source_rate, stream.codec, loudness)
    return Row(recording, values, by_products)


def _extract_by_product(extractor: BaseExtractor, samples: np.ndarray) -> np.ndarray:
    if isinstance(extractor, StreamExtractor):
        return extractor.find([samples])
    return cast(Extractor, extractor).extract(samples)


class _Segment(NamedTuple):
    span: Span
    values: np.ndarray
    seconds: float
    loudness: float


def _extract_segments(request: _FileRequest, extractor: Extractor) -> Batch:
    stream = Stream(request.path, extractor.sample_rate)
    rows: Batch = {}
    segments = []
    for span, samples in stream.excerpts(request.spans):
        seconds = len(samples) / stream.rate
        try:
            if not seconds and span.end > span.start:
                raise _past_the_end_error(stream.seconds)
            check_audible(samples, seconds)
            segments.append(_Segment(span, extractor.extract(samples), seconds, _rms_dbfs(samples)))
        except UnusableAudioError as error:
            rows[_clip_key(request.digest, span)] = error.with_traceback(None)  # a traceback would hold the samples

    # The digest of the sound is known only now that all of it has been read.
    for segment in segments:
        key = _clip_key(request.digest, segment.span)
        audio_key = _clip_key(stream.digest, segment.span)
        recording = Recording(key, audio_key, segment.seconds, stream.source_rate, stream.codec, segment.loudness)
        rows[key] = Row(recording, segment.values)
    return rows


def _rms_dbfs(samples: np.ndarray) -> float:
    return float(20 * np.log10(samples.std()))
