"""Runs fits side by side on one copy of the features, and relays their epochs to this process."""

import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count, islice
from pathlib import Path

import numpy as np

from cry_experiments.job import Epoch, Observer
from cry_experiments.training.folds import Fit, Plan, fit_fold
from feature_store.workers import workers


class Pool:
    def __init__(self, executor: Executor, size: int, features: np.ndarray, scratch: Path) -> None:
        self.size = size
        self._executor, self._features, self._scratch = executor, features, scratch
        self._relays: dict[Future[Fit], _Relay] = {}
        self._numbers = count()
        self._stored = _StoredRows(scratch / "features", features.shape[1])
        if size > 1:
            features.astype(np.float32, copy=False).tofile(self._stored.path)

    def submit(self, plan: Plan) -> Future[Fit]:
        if self.size == 1:
            return self._executor.submit(fit_fold, plan, self._features)
        log = _EpochLog(self._scratch / f"{next(self._numbers)}.jsonl")
        log.path.touch()
        future = self._executor.submit(fit_fold, plan.observed_by(log), self._stored)
        self._relays[future] = _Relay(log.path, plan.job.observer)
        return future

    def run(self, plans: Sequence[Plan]) -> Iterator[Fit]:
        """Their fits, in order."""
        waiting = iter(enumerate(plans))
        running: dict[Future[Fit], int] = {}
        ready: dict[int, Fit] = {}
        for wanted in range(len(plans)):
            while wanted not in ready:
                running |= {self.submit(plan): place for place, plan in islice(waiting, self.size - len(running))}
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
def open_pool(features: np.ndarray, size: int) -> Iterator[Pool]:
    with tempfile.TemporaryDirectory(prefix="cry-", ignore_cleanup_errors=True) as scratch, workers(size) as executor:
        yield Pool(executor, size, features, Path(scratch))


@dataclass(frozen=True)
class _StoredRows:
    """Reads just the rows asked for, so that a worker never holds the whole table beside its copy of them."""

    path: Path
    width: int

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        features = np.empty((len(rows), self.width), np.float32)
        with self.path.open("rb") as file:
            for row, values in zip(rows.tolist(), features, strict=True):
                file.seek(row * values.nbytes)
                file.readinto(values.data)
        return features


@dataclass(frozen=True)
class _EpochLog:
    """A file, not a queue: a queue's manager process would outlive a parent that is killed."""

    path: Path

    def __call__(self, epoch: Epoch) -> None:
        with self.path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(epoch, default=float) + "\n")


@dataclass
class _Relay:
    path: Path
    observer: Observer
    relayed: int = 0

    def catch_up(self) -> None:
        *whole_lines, _ = self.path.read_text(encoding="utf-8").split("\n")
        for line in whole_lines[self.relayed :]:
            self.observer(Epoch(*json.loads(line)))
        self.relayed = len(whole_lines)
