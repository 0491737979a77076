"""Measures files on all cores, and hands them over a few seconds' worth at a time."""

import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import numpy as np

from feature_store.audio import decode
from feature_store.errors import UnusableAudioError
from feature_store.extractors import Extractor, measure
from feature_store.files import file_digest
from feature_store.parts import Recording
from feature_store.workers import workers

Progress = Callable[[int, int], None]
"""Called with the number of files done and the number to do."""

_SECONDS_IN_A_BATCH = 3
_FILES_WORTH_A_WORKER = 64

_Outcome = Future[tuple[Recording, np.ndarray]]


@dataclass
class Batch:
    recordings: list[Recording] = field(default_factory=list)
    values: list[np.ndarray] = field(default_factory=list)
    refusals: dict[str, str] = field(default_factory=dict)
    """For each unusable file's digest, the reason."""


def extract(files: Mapping[str, Path], extractor: Extractor, jobs: int, progress: Progress) -> Iterator[Batch]:
    """`files` are keyed by their digests."""
    batch, started = Batch(), time.monotonic()
    for done, (digest, outcome) in enumerate(_outcomes(files, extractor, jobs), start=1):
        try:
            recording, values = outcome.result()
        except UnusableAudioError as error:
            batch.refusals[digest] = str(error)
        else:
            batch.recordings.append(recording)
            batch.values.append(values)
        progress(done, len(files))
        if done == len(files) or time.monotonic() - started > _SECONDS_IN_A_BATCH:
            yield batch
            batch, started = Batch(), time.monotonic()


def _outcomes(files: Mapping[str, Path], extractor: Extractor, jobs: int) -> Iterator[tuple[str, _Outcome]]:
    count = max(1, min(jobs, len(files) // _FILES_WORTH_A_WORKER))
    waiting = iter(files.items())
    running: dict[_Outcome, str] = {}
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
