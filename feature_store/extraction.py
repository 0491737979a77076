"""Decodes files and runs an extractor on them, on all workers. The store writes the rows that come back."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from feature_store.audio import MAX_SECONDS, SAMPLE_RATE, Span, Stream, check_audible
from feature_store.errors import InputError, PastTheEndError, UnusableAudioError
from feature_store.extractors import BaseExtractor, Extractor, StreamExtractor
from feature_store.parts import Recording
from feature_store.runtime.files import file_digest
from feature_store.runtime.workers import Workers

_SECONDS_IN_A_BATCH = 3
# A worker takes time to start, so it must have this much to do. A forked one starts sooner.
_MIN_CLIPS_PER_WORKER = 64
_MIN_CLIPS_PER_FORKED_WORKER = 8
_MIN_BYTES_PER_WORKER = 2**24


class FileRequest(NamedTuple):
    """The work to do on one file."""

    path: Path
    digest: str
    spans: list[Span]
    """The segments to extract. If there are none, the whole file is one clip."""
    by_products: tuple[StreamExtractor, ...] = ()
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


def extract(
    requests: Sequence[FileRequest], extractor: BaseExtractor, workers: Workers, progress: Progress
) -> Iterator[Batch]:
    """Carry out the requests, and yield a batch of finished rows every few seconds."""
    if not requests:
        return
    batch: Batch = {}
    started = time.monotonic()
    for done, rows in enumerate(_run_requests(requests, extractor, workers), start=1):
        batch |= rows
        progress(done, len(requests))
        if done == len(requests) or time.monotonic() - started > _SECONDS_IN_A_BATCH:
            yield batch
            batch = {}
            started = time.monotonic()


def clip_key(digest: str, span: Span | None) -> str:
    """Return the key of a clip's row in the store: its file's digest, followed by its span if it is a segment."""
    return f"{digest}:{span.start:.3f}-{span.end:.3f}" if span else digest


def _run_requests(requests: Sequence[FileRequest], extractor: BaseExtractor, workers: Workers) -> Iterator[Batch]:
    """Yield each file's rows as they are finished."""
    workers = _limit_workers(workers, requests)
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
            done, running = wait(running, return_when=FIRST_COMPLETED)
            for future in done:
                yield future.result()


def _limit_workers(workers: Workers, requests: Sequence[FileRequest]) -> Workers:
    """Return only as many workers as are worth starting for these requests."""
    n_clips = sum(len(request.spans) or 1 for request in requests)
    n_bytes = sum(request.path.stat().st_size for request in requests)
    workers = workers.at_most(len(requests))
    min_clips = _MIN_CLIPS_PER_FORKED_WORKER if workers.forked else _MIN_CLIPS_PER_WORKER
    return workers.at_most(max(n_clips // min_clips, n_bytes // _MIN_BYTES_PER_WORKER))


def _run_request(request: FileRequest, extractor: BaseExtractor) -> Batch:
    """Extract one file's rows. This runs on a worker."""
    if not request.path.exists():  # as a reason to leave the clip out, it would depend on which worker was asked
        raise InputError(f"{socket.gethostname()} doesn't see {request.path}. Workers need the audio at the same path.")

    try:
        if request.spans:
            rows = _extract_segments(request, cast(Extractor, extractor))
        else:
            rows = {request.digest: _extract_whole_file(request, extractor)}
    except UnusableAudioError as error:
        keys = [clip_key(request.digest, span) for span in request.spans] or [request.digest]
        return dict.fromkeys(keys, error.with_traceback(None))

    if any(isinstance(row, Row) for row in rows.values()) and file_digest(request.path) != request.digest:
        return dict.fromkeys(rows, UnusableAudioError("unreadable: it changed while it was being read"))
    return rows


def _extract_whole_file(request: FileRequest, extractor: BaseExtractor) -> Row:
    by_products = {}
    if isinstance(extractor, StreamExtractor):
        stream = Stream(request.path)
        values = extractor.find(stream)
        loudness = np.nan
    else:
        stream = Stream(request.path, extractor.sample_rate, MAX_SECONDS)
        samples = stream.read_all()
        if stream.rate == SAMPLE_RATE:
            by_products = {other.name: other.find([samples]) for other in request.by_products}
        values = cast(Extractor, extractor).extract(samples)
        loudness = _rms_dbfs(samples)

    recording = Recording(request.digest, stream.digest, stream.seconds, stream.source_rate, stream.codec, loudness)
    return Row(recording, values, by_products)


class _Segment(NamedTuple):
    span: Span
    values: np.ndarray
    seconds: float
    loudness: float


def _extract_segments(request: FileRequest, extractor: Extractor) -> Batch:
    stream = Stream(request.path, extractor.sample_rate)
    rows: Batch = {}
    segments = []
    for span, samples in stream.excerpts(request.spans):
        seconds = len(samples) / stream.rate
        try:
            if not seconds and span.end > span.start:
                raise PastTheEndError(f"past the end: the recording lasts {stream.seconds:.2f} s")
            check_audible(samples, seconds)
            segments.append(_Segment(span, extractor.extract(samples), seconds, _rms_dbfs(samples)))
        except UnusableAudioError as error:
            rows[clip_key(request.digest, span)] = error.with_traceback(None)  # a traceback would hold the samples

    # The digest of the sound is known only now that all of it has been read.
    for segment in segments:
        key = clip_key(request.digest, segment.span)
        audio_key = clip_key(stream.digest, segment.span)
        recording = Recording(key, audio_key, segment.seconds, stream.source_rate, stream.codec, segment.loudness)
        rows[key] = Row(recording, segment.values)
    return rows


def _rms_dbfs(samples: np.ndarray) -> float:
    return float(20 * np.log10(samples.std()))
