"""Scores a model on every fold, and fits it on all development clips."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from cry_experiments.common.progress import ProgressEvent, ignore_progress
from cry_experiments.data.labels import is_numeric
from cry_experiments.evaluation.calibration import Reliability, apply_temperature, fit_temperature
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.task import Classification, apply_threshold, score_predictions
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.splitting.folds import Folds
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
        predictor, own = calibrate_predictor(predictor, own, out_of_fold, on_unseen_subjects, job.operating_point)
    predictions = pd.concat([*tables, own], ignore_index=True)
    return CrossValidation(final, predictor, predictions, curves, kept | {FINAL: predictor})


def calibrate_predictor(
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


def score_permutations(job: FoldJob, pool: Pool, count: int) -> Iterator[float]:
    """Refits every fold on each permutation, and gives its cross-validated score."""
    rng = np.random.default_rng(job.context.seed)
    for _ in range(count):
        folds = permute_folds(job.folds, rng)
        usable = [fold for fold in folds.numbers if folds.training(fold)["label"].nunique() > 1]
        fits = pool.run([replace(job, folds=folds, fold=fold) for fold in usable])
        yield (
            score_predictions(pd.concat([fit.predictions for fit in fits], ignore_index=True)).counts.score
            if usable
            else 0
        )


def permute_folds(folds: Folds, rng: np.random.Generator) -> Folds:
    """Gives the development clips with permuted labels, in folds that suit those as well as the real ones did.

    Classes that are spread unevenly over the folds score below chance, and the real score would then stand out. So
    the folds are dealt anew. A corpus's own folds can't be, and there each label stays in its fold.
    """
    clips = folds.development
    scored = clips[clips["scored"]]
    if not folds.dealt:
        blocks = scored["fold"]
    elif "outer_group" in scored and not scored["outer_group"].equals(scored["group"]):
        blocks = scored["outer_group"]  # a site keeps its mix of labels, which its sound may give away
    else:
        blocks = pd.Series(0, scored.index)
    labels = pd.concat([permute_labels(block, rng) for _, block in scored.groupby(blocks)])
    return replace(folds, clips=clips.assign(label=labels.combine_first(clips["label"]))).redeal()


def permute_labels(clips: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Clips of one subject and label keep one label, because they are no separate evidence.

    Subjects with one class swap them among each other, and any other subject swaps its own. For a numeric target,
    subjects swap their means, and each shuffles its own departures from that.
    """
    cells = clips.groupby(["group", "label"], as_index=False).size()
    if is_numeric(clips["label"]):
        means = cells.groupby("group")["label"].mean()
        departures = (cells["label"] - cells["group"].map(means)).groupby(cells["group"]).transform(rng.permutation)
        new = cells["group"].map(pd.Series(rng.permutation(means), means.index)) + departures
    else:
        among = cells["group"].where(cells["group"].duplicated(keep=False), "")
        new = cells["label"].groupby(among).transform(lambda labels: rng.permutation(labels.to_numpy()))
    by_cell = new.set_axis(pd.MultiIndex.from_frame(cells[["group", "label"]]))
    return by_cell[pd.MultiIndex.from_frame(clips[["group", "label"]])].set_axis(clips.index)
