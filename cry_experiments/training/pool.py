"""Runs fits side by side on one copy of the features, and relays their epochs to this process."""

import json
import tempfile
from collections.abc import Collection, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import count
from pathlib import Path

import numpy as np

from cry_experiments.corpus.rows import Epoch, Job, Observer
from cry_experiments.corpus.splits import Split
from cry_experiments.models import Model
from cry_experiments.training.folds import Fit, fit_fold
from feature_store.workers import workers


class Pool:
    def __init__(self, executor: Executor, size: int, features: np.ndarray, scratch: Path) -> None:
        self.size = size
        self._executor, self._features, self._scratch = executor, features, scratch
        self._relays: dict[Future[Fit], _Relay] = {}
        self._numbers = count()
        if size > 1:
            np.save(scratch / "features.npy", features)

    def submit(self, model: Model, split: Split, fold: int, job: Job) -> Future[Fit]:
        if self.size == 1:
            return self._executor.submit(fit_fold, model, self._features, split, fold, job)
        log = _EpochLog(self._scratch / f"{next(self._numbers)}.jsonl")
        log.path.touch()
        stored = self._scratch / "features.npy"
        future = self._executor.submit(_fit_in_worker, model, stored, split, fold, replace(job, observer=log))
        self._relays[future] = _Relay(log.path, job.observer)
        return future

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


def _fit_in_worker(model: Model, features: Path, split: Split, fold: int, job: Job) -> Fit:
    return fit_fold(model, np.asarray(np.load(features, mmap_mode="r")), split, fold, job)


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
