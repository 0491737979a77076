"""Scores a model on every fold, and fits it on all development clips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
from scipy.special import expit, logit

from cry_experiments.common.progress import ProgressEvent, ignore_progress
from cry_experiments.evaluation.calibration import Reliability, apply_temperature, fit_temperature
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import Classification, apply_threshold
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import Pool

FoldObserver = Callable[[int, ProgressEvent], None]


@dataclass(frozen=True)
class CrossValidation:
    final: Fit
    predictor: Predictor
    """The final fit's, with what the out-of-fold predictions say of its temperature, threshold and reliability."""
    predictions: pd.DataFrame
    fold_curves: dict[int, pd.DataFrame]
    by_fold: dict[int, Predictor]
    """The final fit's, and those of the folds if they were to be kept."""


def cross_validate(
    job: FoldJob, pool: Pool, observer: FoldObserver = ignore_progress, keep: bool = False
) -> CrossValidation:
    numbers = job.folds.numbers
    jobs = [job.of_fold(fold).observed_by(partial(observer, fold)) for fold in (FINAL, *numbers)]
    fits = pool.run(jobs)  # the final fit is the longest, so it starts first
    final = next(fits)
    tables, curves, kept = [], {}, dict[int, Predictor]()
    for fold, fit in zip(numbers, fits, strict=True):
        tables.append(fit.predictions)
        curves[fold] = fit.curves
        kept |= {fold: fit.predictor} if keep else {}
    predictor, own = final.predictor, final.predictions
    if not tables and job.start:  # no clip could be held out
        predictor = replace(predictor, temperature=job.start.temperature)
    elif tables:
        on_unseen_subjects = job.folds.kind == "subject" and not job.folds.doubt
        out_of_fold = pd.concat(tables, ignore_index=True)
        predictor, own = calibrated(predictor, own, out_of_fold, on_unseen_subjects, job.operating_point)
    predictions = pd.concat([*tables, own], ignore_index=True)
    return CrossValidation(final, predictor, predictions, curves, kept | {FINAL: predictor})


def calibrated(
    final: Predictor,
    own: pd.DataFrame,
    out_of_fold: pd.DataFrame,
    on_unseen_subjects: bool,
    point: OperatingPoint | None,
) -> tuple[Predictor, pd.DataFrame]:
    """Gives the predictor to store, and its `own` predictions with the labels that it would give."""
    if not (classes := final.task.classes):
        return final, own
    out_of_fold = apply_temperature(out_of_fold, temperature := fit_temperature(out_of_fold))
    task = Classification(classes, reliability=Reliability.of(out_of_fold, classes) if on_unseen_subjects else None)
    if point:
        task = replace(task, positive=point.positive, threshold=(threshold := point.threshold(out_of_fold)))
        labels = apply_threshold(apply_temperature(own, temperature), point.positive, threshold)["predicted"]
        own = own.assign(predicted=labels, positive=point.positive, threshold=expit(temperature * logit(threshold)))
    return replace(final, task=task, temperature=temperature), own
