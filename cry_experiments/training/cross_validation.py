"""Scores a model on every fold, and fits it on all development clips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import pandas as pd

from cry_experiments.evaluation.calibration import fit_temperature
from cry_experiments.evaluation.predictions import part_of
from cry_experiments.job import Epoch, ignore
from cry_experiments.training.folds import FINAL, Fit, Plan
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

    def calibrated(self, otherwise: float) -> Predictor:
        """With the temperature `otherwise` if no clip could be held out."""
        out_of_fold = part_of(self.predictions, "cv")
        return replace(
            self.final.predictor, temperature=fit_temperature(out_of_fold) if len(out_of_fold) else otherwise
        )


def cross_validate(plan: Plan, pool: Pool, observer: FoldObserver = ignore) -> Trained:
    folds = plan.split.folds
    plans = [_of_fold(plan, fold).observed_by(partial(observer, fold)) for fold in (FINAL, *folds)]
    fits = pool.run(plans)  # the final fit is the longest, so it starts first
    final = next(fits)
    predictions, curves = [], {}
    for fold, fit in zip(folds, fits, strict=True):
        predictions.append(fit.predictions)
        curves[fold] = fit.curves
    return Trained(final, predictions, curves)


def _of_fold(plan: Plan, fold: int) -> Plan:
    checkpoints = plan.job.checkpoints and plan.job.checkpoints / f"fold{fold}"
    return replace(plan, fold=fold, job=replace(plan.job, checkpoints=checkpoints))
