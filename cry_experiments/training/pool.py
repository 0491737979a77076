"""Runs fits side by side on one copy of the features, and relays their epochs to this process."""

import json
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count, islice
from pathlib import Path
from typing import Self

import numpy as np

from cry_experiments.fit_context import Observer, ProgressEvent
from cry_experiments.rows import FeatureRows
from cry_experiments.scratch import scratch_folder
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FoldJob, fit_fold
from feature_store.runtime.workers import Workers


class Pool:
    def __init__(self, executor: Executor, workers: Workers, features: np.ndarray, scratch: Path) -> None:
        self.size, self._inline = workers.count, workers.inline
        self._executor, self._scratch = executor, scratch
        self._relays: dict[Future[Fit], _Relay] = {}
        self._numbers = count()
        self._features: FeatureRows = features
        if not self._inline and features.ndim == 2:  # frames are on disk already
            self._features = _StoredRows.write(scratch / "features", features)

    def submit(self, job: FoldJob) -> Future[Fit]:
        if self._inline:
            return self._executor.submit(fit_fold, job, self._features)
        log = _EventLog(self._scratch / f"{next(self._numbers)}.jsonl")
        log.path.touch()
        future = self._executor.submit(fit_fold, job.observed_by(log), self._features)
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
            for relay in self._relays.values():
                relay.catch_up()
            if done:
                self._relays = {future: relay for future, relay in self._relays.items() if future not in done}
                return done


@contextmanager
def open_pool(features: np.ndarray, workers: Workers) -> Iterator[Pool]:
    with scratch_folder(shared=bool(workers.cluster)) as scratch, workers.start() as executor:
        yield Pool(executor, workers, features, scratch)


@dataclass(frozen=True)
class _StoredRows:
    """Reads just the rows asked for, so that a worker never holds the whole table beside its copy of them."""

    path: Path
    width: int

    @classmethod
    def write(cls, path: Path, features: np.ndarray) -> Self:
        path.write_bytes(np.ascontiguousarray(features, np.float32).data)
        return cls(path, features.shape[1])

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
