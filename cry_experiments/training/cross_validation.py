"""Scores a model on every fold, and fits it on all development clips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd

from cry_experiments.evaluation.predictions import part_of
from cry_experiments.fit_context import ProgressEvent, ignore
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import Pool

FoldObserver = Callable[[int, ProgressEvent], None]


@dataclass(frozen=True)
class CrossValidation:
    final: Fit
    fold_predictions: list[pd.DataFrame]
    fold_curves: dict[int, pd.DataFrame]

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return pd.concat([*self.fold_predictions, self.final.predictions], ignore_index=True)

    def calibrated(self, otherwise: float) -> Predictor:
        """With the temperature `otherwise` if no clip could be held out."""
        out_of_fold = part_of(self.predictions, "cv")
        return replace(
            self.final.predictor,
            temperature=self.final.predictor.task.temperature(out_of_fold) if len(out_of_fold) else otherwise,
        )


def cross_validate(job: FoldJob, pool: Pool, observer: FoldObserver = ignore) -> CrossValidation:
    numbers = job.folds.numbers
    jobs = [_of_fold(job, fold).observed_by(partial(observer, fold)) for fold in (FINAL, *numbers)]
    fits = pool.run(jobs)  # the final fit is the longest, so it starts first
    final = next(fits)
    predictions, curves = [], {}
    for fold, fit in zip(numbers, fits, strict=True):
        predictions.append(fit.predictions)
        curves[fold] = fit.curves
    return CrossValidation(final, predictions, curves)


def _of_fold(job: FoldJob, fold: int) -> FoldJob:
    checkpoints = job.context.checkpoints and job.context.checkpoints / f"fold{fold}"
    return replace(job, fold=fold, context=replace(job.context, checkpoints=checkpoints))
