"""Cross-validating a model: on the real labels, with a final fit that is then calibrated, or on permuted labels."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd

from cry_experiments.common.progress import ProgressEvent, ignore_progress
from cry_experiments.data.labels import is_numeric
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.calibration import Reliability, apply_temperature, fit_temperature
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.subjects import is_by_subject, pool_by_subject
from cry_experiments.evaluation.task import Classification, Task, apply_threshold
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.splitting.folds import Folds
from cry_experiments.training.fitting import Fit
from cry_experiments.training.fold_jobs import FINAL, FoldJob
from cry_experiments.training.pool import Pool

FoldObserver = Callable[[int, ProgressEvent], None]
"""Is called with a fold's number and each event of its fit."""


@dataclass(frozen=True)
class CrossValidation:
    """The result of `cross_validate`.

    Attributes:
        final: The fit on all development clips.
        predictor: The final fit's predictor, with the temperature, threshold and reliability that the out-of-fold
            predictions give it. This is the one to store.
        predictions: The predictions of each fold, and then those of the final fit.
        fold_curves: Each fold's metrics by epoch.
        by_fold: The predictor that holds out each fold. It has only the final one, unless the others were kept.
        inner_predictions: Each fit's, by the fold that it holds out.
    """

    final: Fit
    predictor: Predictor
    predictions: pd.DataFrame
    fold_curves: dict[int, pd.DataFrame]
    by_fold: dict[int, Predictor]
    inner_predictions: dict[int, pd.DataFrame]


def cross_validate(
    job: FoldJob, pool: Pool, observer: FoldObserver = ignore_progress, keep: bool = False
) -> CrossValidation:
    """Score a job's model on every fold, and fit it on all development clips. `keep` keeps the folds' predictors."""
    numbers = job.folds.numbers
    # The final fit is the longest, so it starts first.
    fits = pool.run([job.for_fold(fold).observed_by(partial(observer, fold)) for fold in (FINAL, *numbers)])
    final = next(fits)

    tables = []
    curves = {}
    predictors = {}
    inner_predictions = {FINAL: final.inner_predictions}
    for fold, fit in zip(numbers, fits, strict=True):
        tables.append(fit.predictions)
        curves[fold] = fit.curves
        inner_predictions[fold] = fit.inner_predictions
        if keep:
            predictors[fold] = fit.predictor

    predictor = final.predictor
    final_predictions = final.predictions
    if tables:
        on_unseen_subjects = job.folds.kind == "subject" and not job.folds.doubt
        out_of_fold = pd.concat(tables, ignore_index=True)
        predictor, final_predictions = calibrate_predictor(
            predictor, final_predictions, out_of_fold, on_unseen_subjects, job.operating_point
        )
    elif job.start:  # no clip could be held out
        start = job.start
        predictor = replace(predictor, temperature=start.temperature, subject_temperature=start.subject_temperature)
        if start.subject_task:
            predictor = replace(predictor, subject_task=predictor.task)
    predictors[FINAL] = predictor

    predictions = pd.concat([*tables, final_predictions], ignore_index=True)
    return CrossValidation(final, predictor, predictions, curves, predictors, inner_predictions)


def calibrate_predictor(
    predictor: Predictor,
    predictions: pd.DataFrame,
    out_of_fold: pd.DataFrame,
    on_unseen_subjects: bool,
    point: OperatingPoint | None,
) -> tuple[Predictor, pd.DataFrame]:
    """Set a final predictor's temperature, reliability and threshold from the out-of-fold predictions.

    Return the predictor to store, and its `predictions` with the labels that it would now give.
    """
    task, temperature = _calibrate_task(predictor.task, out_of_fold, on_unseen_subjects, point)
    predictor = replace(predictor, task=task, temperature=temperature)
    if is_by_subject(out_of_fold):
        subject_task, subject_temperature = _calibrate_task(
            task, pool_by_subject(out_of_fold), on_unseen_subjects, point
        )
        predictor = replace(predictor, subject_task=subject_task, subject_temperature=subject_temperature)

    if point:
        calibrated = apply_temperature(predictions, temperature)
        labels = apply_threshold(calibrated, point.positive, task.recorded["threshold"])["predicted"]
        predictions = predictions.assign(predicted=labels)
    return predictor, predictions.assign(**predictor.recorded)


def _calibrate_task(
    task: Task, out_of_fold: pd.DataFrame, on_unseen_subjects: bool, point: OperatingPoint | None
) -> tuple[Task, float]:
    """Return the task and the temperature for answers like these rows, which are clips or pooled subjects."""
    if not task.classes:
        return task, 1
    temperature = fit_temperature(out_of_fold)
    out_of_fold = apply_temperature(out_of_fold, temperature)
    reliability = Reliability.of(out_of_fold, task.classes) if on_unseen_subjects else None
    task = Classification(task.classes, reliability=reliability)
    if point:
        task = replace(task, positive=point.positive, threshold=point.threshold(out_of_fold))
    return task, temperature


def score_permutations(job: FoldJob, pool: Pool, count: int) -> Iterator[dict[str, float]]:
    """Refit every fold on each of `count` permutations of the labels, and yield its `cv_scores`, if it has any."""
    rng = np.random.default_rng(job.context.seed)
    for _ in range(count):
        folds = permute_folds(job.folds, rng)
        usable = [fold for fold in folds.numbers if folds.training(fold)["label"].nunique() > 1]
        if usable:
            fits = pool.run([replace(job, folds=folds, fold=fold) for fold in usable])
            yield cv_scores(Assessment(pd.concat([fit.predictions for fit in fits], ignore_index=True), folds.kind))
        else:
            yield {}


def cv_scores(assessment: Assessment) -> dict[str, float]:
    """Return the cross-validated score by its metric's name: by clip, and then by subject if the label is theirs."""
    return {f"cv_{level.score_name}": level.parts["cv"].counts.score for level in (assessment.by_clip, assessment)}


def permute_folds(folds: Folds, rng: np.random.Generator) -> Folds:
    """Return the development clips with permuted labels, in folds that suit those as well as the real ones did.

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
    """Return the clips' labels, permuted as the corpus's design allows.

    Clips of one subject and label are a cell, and keep one label, because they are no separate evidence. Subjects with
    one class swap them among each other, and any other subject swaps its own. For a numeric target, subjects swap
    their means, and each shuffles its own deviations from that.
    """
    cells = clips.groupby(["group", "label"], as_index=False).size()
    groups = cells["group"]
    if is_numeric(clips["label"]):
        means = cells.groupby("group")["label"].mean()
        deviations = (cells["label"] - groups.map(means)).groupby(groups).transform(rng.permutation)
        permuted_means = pd.Series(rng.permutation(means), means.index)
        permuted = groups.map(permuted_means) + deviations
    else:
        has_several_classes = groups.duplicated(keep=False)
        blocks = groups.where(has_several_classes, "")
        permuted = cells["label"].groupby(blocks).transform(lambda labels: rng.permutation(labels.to_numpy()))

    by_cell = permuted.set_axis(pd.MultiIndex.from_frame(cells[["group", "label"]]))
    return by_cell[pd.MultiIndex.from_frame(clips[["group", "label"]])].set_axis(clips.index)
