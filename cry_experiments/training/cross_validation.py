"""Scores a model on every fold, and fits it on all development clips."""

from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd

from cry_experiments.corpus.rows import Epoch, Job, ignore
from cry_experiments.corpus.splits import Split
from cry_experiments.evaluation.calibration import fit_temperature
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.models import Model
from cry_experiments.training.folds import FINAL, Fit
from cry_experiments.training.pool import Pool
from cry_experiments.training.predictor import Predictor

FoldObserver = Callable[[int, Epoch], None]


@dataclass(frozen=True)
class Trained:
    final: Fit
    fold_predictions: list[pd.DataFrame]
    fold_curves: dict[int, pd.DataFrame]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.concat([*self.fold_predictions, self.final.predictions], ignore_index=True)

    @property
    def calibrated(self) -> Predictor:
        return replace(self.final.predictor, temperature=fit_temperature(part_of(self.predictions, "cv")))


def cross_validate(model: Model, split: Split, pool: Pool, job: Job, observer: FoldObserver = ignore) -> Trained:
    waiting = [*reversed(split.folds), FINAL]  # the final fit is the longest, so it starts first
    running: dict[Future[Fit], int] = {}
    fits: dict[int, Fit] = {}
    while waiting or running:
        while waiting and len(running) < pool.size:
            fold = waiting.pop()
            running[pool.submit(model, split, fold, replace(job, observer=partial(observer, fold)))] = fold
        fits |= {running.pop(future): future.result() for future in pool.wait(running)}
    return Trained(
        fits[FINAL], [fits[fold].predictions for fold in split.folds], {fold: fits[fold].curves for fold in split.folds}
    )
