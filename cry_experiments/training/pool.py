"""Runs fits side by side on one copy of the features, and relays their epochs to this process."""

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
_BYTES_WORTH_MAPPING = 2**26


class Pool:
    def __init__(
        self, executor: Executor, workers: Workers, features: np.ndarray, scratch: Path, spawned: bool
    ) -> None:
        self.size, self._workers = workers.count, workers
        self._executor, self._scratch = executor, scratch
        self._relays: dict[Future[Fit], _Relay] = {}
        self._numbers = count()
        self._features = features
        self._seconds_to_spare = _SECONDS_TO_START_WORKERS if spawned else 0.0
        """Quick fits run in this process, until they have taken as long as starting the workers will."""

    @cached_property
    def _stored_features(self) -> FeatureRows:
        if self._features.ndim != 2:  # frames are on disk already
            return self._features
        if not self._workers.cluster and (stored := _StoredRows.behind(self._features)):
            return stored
        return _StoredRows.write(self._scratch / "features", self._features)

    def submit(self, job: FoldJob) -> Future[Fit]:
        if self._workers.inline or (self._seconds_to_spare > 0 and job.model.is_quick(self._features.size)):
            started = time.monotonic()
            future = Workers().start().submit(fit_fold, job, _StoredRows.behind(self._features) or self._features)
            self._seconds_to_spare -= time.monotonic() - started
            return future
        log = _EventLog(self._scratch / f"{next(self._numbers)}.jsonl")
        log.path.touch()
        future = self._executor.submit(fit_fold, job.observed_by(log), self._stored_features)
        self._relays[future] = _Relay(log.path, job.context.observer)
        return future

    def run(self, jobs: Sequence[FoldJob]) -> Iterator[Fit]:
        """Their fits, in order."""
        waiting = iter(enumerate(jobs))
        running: dict[Future[Fit], int] = {}
        ready: dict[int, Fit] = {}
        for wanted in range(len(jobs)):
            while wanted not in ready:
                running |= {self.submit(job): place for place, job in islice(waiting, self.size - len(running))}
                ready |= {running.pop(future): future.result() for future in self.wait(running)}
            yield ready.pop(wanted)

    def wait(self, futures: Collection[Future[Fit]]) -> set[Future[Fit]]:
        """The first fits to end. Observers are called meanwhile."""
        while True:
            done, _ = wait(futures, timeout=0.2, return_when=FIRST_COMPLETED)
            check_time()
            for relay in self._relays.values():
                relay.catch_up()
            if done:
                self._relays = {future: relay for future, relay in self._relays.items() if future not in done}
                return done


@contextmanager
def open_pool(features: np.ndarray, workers: Workers) -> Iterator[Pool]:
    spawned = not (workers.cluster or workers.forked)
    with scratch_folder(shared=bool(workers.cluster)) as scratch, workers.start() as executor:
        yield Pool(executor, workers, features, scratch, spawned)


def memory_map(features: np.ndarray) -> np.ndarray:
    """Gives a large table as a read-only map of a scratch file, which takes no memory while fits read the file."""
    if features.ndim != 2 or features.nbytes < _BYTES_WORTH_MAPPING:
        return features
    with ExitStack() as cleanup:
        stored = _StoredRows.write(cleanup.enter_context(scratch_folder(shared=False)) / "features", features)
        table = np.memmap(stored.path, np.float32, "r", shape=features.shape)
        weakref.finalize(table, cleanup.pop_all().close)
    return table


@dataclass(frozen=True)
class _StoredRows:
    """Reads just the rows asked for, so that a worker never holds the whole table beside its copy of them."""

    path: Path
    width: int

    @classmethod
    def write(cls, path: Path, features: np.ndarray) -> Self:
        path.write_bytes(np.ascontiguousarray(features, np.float32).data)
        return cls(path, features.shape[1])

    @classmethod
    def behind(cls, features: np.ndarray) -> Self | None:
        """The file of a whole table that `mapped` gave."""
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
    """A file, not a queue: a queue's manager process would outlive a parent that is killed."""

    path: Path

    def __call__(self, event: ProgressEvent) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(event, default=float) + "\n")


@dataclass
class _Relay:
    path: Path
    observer: Observer
    position: int = 0
    relayed: set[tuple[str, int]] = field(default_factory=set)
    """A fit whose worker died starts again on another, and repeats its epochs."""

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
