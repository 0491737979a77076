"""Running fits side by side on one table of features, and relaying their progress to this process."""

import json
import time
import weakref
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, islice
from mmap import mmap
from pathlib import Path
from typing import Self

import numpy as np

from cry_experiments.common.deadline import check_time
from cry_experiments.common.paths import scratch_folder
from cry_experiments.common.progress import Observer, ProgressEvent
from cry_experiments.data.rows import FeatureRows
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from feature_store.runtime.workers import Workers

_SECONDS_TO_START_WORKERS = 1.5
_SECONDS_BETWEEN_RELAYS = 0.2
_MIN_BYTES_TO_MAP = 2**26


class Pool:
    """Runs fold jobs on one table of features: in this process, in worker processes, or on a cluster.

    Get one from `open_pool`. `run` takes a list of jobs, and `submit` and `wait` serve a caller that chooses each job
    by the results so far:

        with open_pool(features, workers) as pool:
            fits = list(pool.run([job.for_fold(fold) for fold in job.folds.numbers]))

    Workers read the rows that they need from one file, so the table is never sent to them. A job's observer is always
    called in this process. Each fit has one thread, so the number of workers changes no result.

    Attributes:
        size: How many jobs run at once.
    """

    def __init__(
        self, executor: Executor, workers: Workers, features: np.ndarray, scratch: Path, inline_seconds: float
    ) -> None:
        self.size = workers.count
        self._executor = executor
        self._workers = workers
        self._features = features
        self._scratch = scratch
        self._inline_seconds_left = inline_seconds
        self._relays: dict[Future[Fit], _EventRelay] = {}
        self._log_numbers = count()

    def run(self, jobs: Sequence[FoldJob]) -> Iterator[Fit]:
        """Run the jobs, `size` at a time, and yield their fits in the same order."""
        waiting = enumerate(jobs)
        running: dict[Future[Fit], int] = {}
        finished: dict[int, Fit] = {}
        for wanted in range(len(jobs)):
            while wanted not in finished:
                for position, job in islice(waiting, self.size - len(running)):
                    running[self.submit(job)] = position
                finished |= {running.pop(future): future.result() for future in self.wait(running)}
            yield finished.pop(wanted)

    def submit(self, job: FoldJob) -> Future[Fit]:
        """Start a job, and return the future of its fit. A job that runs in this process has ended by then."""
        if self._workers.inline or (self._inline_seconds_left > 0 and job.model.is_quick(self._features.size)):
            return self._run_inline(job)

        log = _EventLog(self._scratch / f"{next(self._log_numbers)}.jsonl")
        log.path.touch()
        future = self._executor.submit(fit_fold, job.observed_by(log), self._features_on_disk)
        self._relays[future] = _EventRelay(log.path, job.context.observer)
        return future

    def wait(self, futures: Collection[Future[Fit]]) -> set[Future[Fit]]:
        """Wait until any of these fits ends, and return those that have. The jobs' observers are called until then."""
        while True:
            done, _ = wait(futures, timeout=_SECONDS_BETWEEN_RELAYS, return_when=FIRST_COMPLETED)
            check_time()
            for relay in self._relays.values():
                relay.catch_up()
            if done:
                self._relays = {future: relay for future, relay in self._relays.items() if future not in done}
                return done

    def _run_inline(self, job: FoldJob) -> Future[Fit]:
        started = time.monotonic()
        features = _RowsOnDisk.from_memory_map(self._features) or self._features
        future = Workers().start().submit(fit_fold, job, features)
        self._inline_seconds_left -= time.monotonic() - started
        return future

    @cached_property
    def _features_on_disk(self) -> FeatureRows:
        if self._features.ndim != 2:  # frames are on disk already
            return self._features
        mapped = _RowsOnDisk.from_memory_map(self._features)
        if mapped and not self._workers.cluster:
            return mapped
        return _RowsOnDisk.write(self._scratch / "features", self._features)


@contextmanager
def open_pool(features: np.ndarray, workers: Workers) -> Iterator[Pool]:
    """Start the workers, and yield a pool that fits on these features.

    Open it before a progress bar, because workers can't be forked once the bar has started its thread.
    """
    # Quick fits run in this process, until they have taken as long as starting new processes will.
    inline_seconds = 0.0 if workers.cluster or workers.forked else _SECONDS_TO_START_WORKERS
    with scratch_folder(shared=bool(workers.cluster)) as scratch, workers.start() as executor:
        yield Pool(executor, workers, features, scratch, inline_seconds)


def workers_for_device(workers: Workers, device: str) -> Workers:
    """Return the workers that may fit on a device. This machine's GPU takes one fit at a time."""
    if device == "cpu" or workers.cluster:
        return workers
    return Workers()


def memory_map(features: np.ndarray) -> np.ndarray:
    """Return a large table as a read-only map of a scratch file, which takes no memory while fits read the file.

    A small table, or an array of frames, is returned as it is. The file lasts as long as the map or any view of it.
    """
    if features.ndim != 2 or features.nbytes < _MIN_BYTES_TO_MAP:
        return features
    with ExitStack() as cleanup:
        folder = cleanup.enter_context(scratch_folder(shared=False))
        on_disk = _RowsOnDisk.write(folder / "features", features)
        table = np.memmap(on_disk.path, np.float32, "r", shape=features.shape)
        weakref.finalize(table, cleanup.pop_all().close)
    return table


@dataclass(frozen=True)
class _RowsOnDisk:
    """A table in a file. Only the rows asked for are read, so that a worker never holds the whole table beside them."""

    path: Path
    width: int

    @classmethod
    def write(cls, path: Path, features: np.ndarray) -> Self:
        path.write_bytes(np.ascontiguousarray(features, np.float32).data)
        return cls(path, features.shape[1])

    @classmethod
    def from_memory_map(cls, features: np.ndarray) -> Self | None:
        """Return the file of a whole table that `memory_map` gave, or None for any other array."""
        if isinstance(features, np.memmap) and isinstance(features.base, mmap) and features.filename:
            return cls(Path(features.filename), features.shape[1])
        return None

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), self.width), np.float32)
        with self.path.open("rb") as file:
            for row, values in zip(rows.tolist(), features, strict=True):
                file.seek(row * values.nbytes)
                file.readinto(values.data)
        return features


@dataclass(frozen=True)
class _EventLog:
    """A worker's observer, which appends each event to a file.

    It is not a queue, because a queue's manager process would outlive a parent that is killed.
    """

    path: Path

    def __call__(self, event: ProgressEvent) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event, default=float) + "\n")


@dataclass
class _EventRelay:
    """Reads a worker's `_EventLog` in this process, and passes each new event to the job's observer."""

    path: Path
    observer: Observer
    position: int = 0
    relayed: set[tuple[str, int]] = field(default_factory=set)
    """The stage and number of each event so far. A fit whose worker died starts again, and repeats its epochs."""

    def catch_up(self) -> None:
        with self.path.open("rb") as file:
            file.seek(self.position)
            *whole_lines, _ = file.read().split(b"\n")
        for line in whole_lines:
            self.position += len(line) + 1
            event = ProgressEvent(*json.loads(line))
            if not event.metrics or (event.stage, event.number) not in self.relayed:
                self.relayed.add((event.stage, event.number))
                self.observer(event)
