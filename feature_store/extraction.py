"""Measures files on all workers, and hands them over a few seconds' worth at a time."""

import socket
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from feature_store.audio import Span
from feature_store.errors import InputError
from feature_store.extractors import BaseExtractor
from feature_store.measuring import Row, measure_file
from feature_store.runtime.files import file_digest
from feature_store.runtime.workers import Workers

Progress = Callable[[int, int], None]
"""Called with the number of files done and the number to do."""

Batch = dict[str, Row | str]
"""By key: a row, or the reason why there is none."""

_SECONDS_IN_A_BATCH = 3
_CLIPS_WORTH_A_WORKER = 64
_BYTES_WORTH_A_WORKER = 2**24


class FileRequest(NamedTuple):
    path: Path
    digest: str
    spans: list[Span]
    """None of them, for the whole file."""


def extract(
    orders: Sequence[FileRequest], extractor: BaseExtractor, workers: Workers, progress: Progress
) -> Iterator[Batch]:
    batch: Batch = {}
    started = time.monotonic()
    for done, rows in enumerate(_outcomes(orders, extractor, workers) if orders else (), start=1):
        batch |= rows
        progress(done, len(orders))
        if done == len(orders) or time.monotonic() - started > _SECONDS_IN_A_BATCH:
            yield batch
            batch, started = {}, time.monotonic()


def _outcomes(orders: Sequence[FileRequest], extractor: BaseExtractor, workers: Workers) -> Iterator[Batch]:
    clips, size = sum(len(order.spans) or 1 for order in orders), sum(order.path.stat().st_size for order in orders)
    workers = workers.at_most(len(orders)).at_most(max(clips // _CLIPS_WORTH_A_WORKER, size // _BYTES_WORTH_A_WORKER))
    in_flight = 1 if workers.inline else 4 * workers.count
    waiting = iter(orders)
    running: set[Future[Batch]] = set()
    with workers.start() as executor:
        while True:
            running |= {executor.submit(_fill, order, extractor) for order in islice(waiting, in_flight - len(running))}
            if not running:
                return
            done, running = wait(running, return_when=FIRST_COMPLETED)
            yield from (outcome.result() for outcome in done)


def _fill(order: FileRequest, extractor: BaseExtractor) -> Batch:
    if not order.path.exists():  # as a reason to leave the clip out, it would depend on which worker was asked
        raise InputError(f"{socket.gethostname()} doesn't see {order.path}. Workers need the audio at the same path.")
    rows = measure_file(order.path, order.digest, extractor, order.spans)
    if any(isinstance(row, Row) for row in rows.values()) and file_digest(order.path) != order.digest:
        return dict.fromkeys(rows, "unreadable: it changed while it was being read")
    return rows
