"""Extracts from files on all workers, and hands them over a few seconds' worth at a time."""

import socket
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path
from typing import NamedTuple, cast

import numpy as np

from feature_store.audio import MAX_SECONDS, SAMPLE_RATE, Span, Stream, audible
from feature_store.errors import InputError, PastTheEndError, UnusableAudioError
from feature_store.extractors import BaseExtractor, Extractor, StreamExtractor
from feature_store.parts import Recording
from feature_store.runtime.files import file_digest
from feature_store.runtime.workers import Workers

Progress = Callable[[int, int], None]
"""Called with the number of files done and the number to do."""


class Row(NamedTuple):
    recording: Recording
    values: np.ndarray
    by_products: Mapping[str, np.ndarray] = {}
    """What the request's other extractors found in the same samples, by their names."""


Batch = dict[str, Row | UnusableAudioError]
"""By key: a row, or the reason why there is none."""

_SECONDS_IN_A_BATCH = 3
_CLIPS_WORTH_A_WORKER, _CLIPS_WORTH_A_FORK = 64, 8
_BYTES_WORTH_A_WORKER = 2**24


class FileRequest(NamedTuple):
    path: Path
    digest: str
    spans: list[Span]
    """None of them, for the whole file."""
    by_products: tuple[StreamExtractor, ...] = ()
    """These hear the file too if it is decoded whole, and at their rate."""


def extract(
    requests: Sequence[FileRequest], extractor: BaseExtractor, workers: Workers, progress: Progress
) -> Iterator[Batch]:
    batch: Batch = {}
    started = time.monotonic()
    for done, rows in enumerate(_outcomes(requests, extractor, workers) if requests else (), start=1):
        batch |= rows
        progress(done, len(requests))
        if done == len(requests) or time.monotonic() - started > _SECONDS_IN_A_BATCH:
            yield batch
            batch, started = {}, time.monotonic()


def _outcomes(requests: Sequence[FileRequest], extractor: BaseExtractor, workers: Workers) -> Iterator[Batch]:
    clips, size = (
        sum(len(request.spans) or 1 for request in requests),
        sum(request.path.stat().st_size for request in requests),
    )
    workers = workers.at_most(len(requests))
    worth = _CLIPS_WORTH_A_FORK if workers.forked else _CLIPS_WORTH_A_WORKER
    workers = workers.at_most(max(clips // worth, size // _BYTES_WORTH_A_WORKER))
    # loky's manager thread fails if it is stopped with more work than its own queue holds.
    in_flight = 1 if workers.inline else (4 if workers.cluster else 2) * workers.count
    waiting = iter(requests)
    running: set[Future[Batch]] = set()
    with workers.start() as executor:
        while True:
            running |= {
                executor.submit(_fill, request, extractor) for request in islice(waiting, in_flight - len(running))
            }
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (outcome.result() for outcome in done)


def _fill(request: FileRequest, extractor: BaseExtractor) -> Batch:
    if not request.path.exists():  # as a reason to leave the clip out, it would depend on which worker was asked
        raise InputError(f"{socket.gethostname()} doesn't see {request.path}. Workers need the audio at the same path.")
    rows = _rows(request, extractor)
    if any(isinstance(row, Row) for row in rows.values()) and file_digest(request.path) != request.digest:
        return dict.fromkeys(rows, UnusableAudioError("unreadable: it changed while it was being read"))
    return rows


def key_of(digest: str, span: Span | None) -> str:
    return f"{digest}:{span.start:.3f}-{span.end:.3f}" if span else digest


def _rows(request: FileRequest, extractor: BaseExtractor) -> Batch:
    try:
        if request.spans:
            return dict(_segments(request, cast(Extractor, extractor)))
        return {request.digest: _whole(request, extractor)}
    except UnusableAudioError as error:
        return dict.fromkeys(
            [key_of(request.digest, span) for span in request.spans] or [request.digest], error.with_traceback(None)
        )


def _whole(request: FileRequest, extractor: BaseExtractor) -> Row:
    by_products = {}
    if isinstance(extractor, StreamExtractor):
        stream = Stream(request.path)
        values, loudness = extractor.find(stream), np.nan
    else:
        stream = Stream(request.path, extractor.sample_rate, MAX_SECONDS)
        samples = stream.whole()
        if stream.rate == SAMPLE_RATE:
            by_products = {other.name: other.find([samples]) for other in request.by_products}
        values, loudness = cast(Extractor, extractor).extract(samples), _loudness(samples)
    recording = Recording(request.digest, stream.digest, stream.seconds, stream.source_rate, stream.codec, loudness)
    return Row(recording, values, by_products)


def _segments(request: FileRequest, extractor: Extractor) -> Iterator[tuple[str, Row | UnusableAudioError]]:
    stream = Stream(request.path, extractor.sample_rate)
    extracted = []
    for span, samples in stream.excerpts(request.spans):
        seconds = len(samples) / stream.rate
        try:
            if not seconds and span.end > span.start:
                raise PastTheEndError(f"past the end: the recording lasts {stream.seconds:.2f} s")
            extracted.append((span, extractor.extract(audible(samples, seconds)), seconds, _loudness(samples)))
        except UnusableAudioError as error:
            yield key_of(request.digest, span), error.with_traceback(None)  # which would hold the samples
    for span, values, seconds, loudness in extracted:
        key, audio = key_of(request.digest, span), key_of(stream.digest, span)
        yield key, Row(Recording(key, audio, seconds, stream.source_rate, stream.codec, loudness), values)


def _loudness(samples: np.ndarray) -> float:
    """RMS level in dB below full scale."""
    return float(20 * np.log10(samples.std()))
