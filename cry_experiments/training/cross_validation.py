"""Scores a model on every fold, and fits it on all development clips."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import pandas as pd
from scipy.special import expit, logit

from cry_experiments.evaluation.calibration import at_temperature, fit_temperature
from cry_experiments.evaluation.reliability import Reliability
from cry_experiments.evaluation.task import Classification, at_threshold
from cry_experiments.fit_context import ProgressEvent, ignore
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


def cross_validate(job: FoldJob, pool: Pool, observer: FoldObserver = ignore) -> CrossValidation:
    numbers = job.folds.numbers
    jobs = [_of_fold(job, fold).observed_by(partial(observer, fold)) for fold in (FINAL, *numbers)]
    fits = pool.run(jobs)  # the final fit is the longest, so it starts first
    final = next(fits)
    tables, curves = [], {}
    for fold, fit in zip(numbers, fits, strict=True):
        tables.append(fit.predictions)
        curves[fold] = fit.curves
    predictor, own = final.predictor, final.predictions
    if not tables and job.start:  # no clip could be held out
        predictor = replace(predictor, temperature=job.start.temperature)
    elif isinstance(predictor.task, Classification):
        predictor, own = _calibrated(job, final, pd.concat(tables, ignore_index=True))
    return CrossValidation(final, predictor, pd.concat([*tables, own], ignore_index=True), curves)


def _calibrated(job: FoldJob, final: Fit, out_of_fold: pd.DataFrame) -> tuple[Predictor, pd.DataFrame]:
    """Gives the predictor to store, and the final fit's predictions with the labels that it would give."""
    temperature, own = fit_temperature(out_of_fold), final.predictions
    out_of_fold, classes = at_temperature(out_of_fold, temperature), final.predictor.task.classes
    on_unseen_subjects = job.folds.kind == "subject" and not job.folds.doubt
    task = Classification(classes, reliability=Reliability.of(out_of_fold, classes) if on_unseen_subjects else None)
    if point := job.operating_point:
        task = replace(task, positive=point.positive, threshold=(threshold := point.threshold(out_of_fold)))
        labels = at_threshold(at_temperature(own, temperature), point.positive, threshold)["predicted"]
        own = own.assign(predicted=labels, positive=point.positive, threshold=expit(temperature * logit(threshold)))
    return replace(final.predictor, task=task, temperature=temperature), own


def _of_fold(job: FoldJob, fold: int) -> FoldJob:
    checkpoints = job.context.checkpoints and job.context.checkpoints / f"fold{fold}"
    return replace(job, fold=fold, context=replace(job.context, checkpoints=checkpoints))
