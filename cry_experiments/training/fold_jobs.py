"""One fold's job: fit on the clips outside the fold, and predict those inside it.

A finished fit is kept on disk as a checkpoint until its run is logged, so that an interruption loses no training.
"""

import json
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.progress import FitContext, Observer, ProgressEvent
from cry_experiments.data.rows import FeatureRows, Rows
from cry_experiments.evaluation.predictions import make_predictions_table
from cry_experiments.evaluation.screening import OperatingPoint
from cry_experiments.evaluation.subjects import is_by_subject
from cry_experiments.evaluation.task import Task, task_from_labels, without_tuning
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.splitting import stratified_group_kfold
from cry_experiments.splitting.folds import NEVER_HELD_OUT, TEST, Folds
from cry_experiments.training.fitting import Fit, fit_predictor
from feature_store.errors import InputError
from feature_store.runtime.files import atomic_write

FINAL = TEST
"""The `fold` of the final fit. It trains on all development clips, so what it holds out is the test part."""
_INNER_FOLDS = 4
_CHECKPOINT_RECORD = "fit.json"
"""This file is written last, so a folder without it holds no finished fit."""


@dataclass(frozen=True)
class FoldJob:
    """Everything that one fit needs, apart from the features.

    A job is only a description, and can be sent to a worker. `fit_fold` runs one, and a `Pool` runs many. To vary
    one, use `for_fold` or `dataclasses.replace`.

    Attributes:
        folds: The clips and their folds. A clip's index is its row in the features.
        fold: The fold to hold out, or `FINAL`.
        context: The seed, the device, the observer of progress, and the folder for checkpoints.
        start: A predictor whose preprocessing is kept, and whose weights, if it has any, are trained further.
        operating_point: The sensitivity or specificity to reach. A fold sets its threshold for that by
            cross-validation within its training clips.
        is_nested: Whether a fit that holds out any clips also returns the predictions of such a cross-validation.
    """

    model: Model
    folds: Folds
    fold: int = FINAL
    context: FitContext = field(default_factory=FitContext)
    start: Predictor | None = None
    operating_point: OperatingPoint | None = None
    is_nested: bool = False

    def for_fold(self, fold: int, folder_prefix: str = "fold") -> Self:
        """Return this job for another fold, with its checkpoints in a subfolder that is named after the fold."""
        context = self.context
        if context.checkpoints:
            context = replace(context, checkpoints=context.checkpoints / f"{folder_prefix}{fold}")
        return replace(self, fold=fold, context=context)

    def observed_by(self, observer: Observer) -> Self:
        """Return this job with another observer of its progress."""
        return replace(self, context=replace(self.context, observer=observer))


def fit_fold(job: FoldJob, features: FeatureRows) -> Fit:
    """Run a job, or load its checkpoint, and return the fit with its predictions."""
    training = job.folds.training(job.fold)
    if is_by_subject(training):  # a regression's baseline is then the mean subject
        training = training.drop_duplicates("subject")
    task = without_tuning(job.start.task) if job.start else task_from_labels(training["label"])
    context = replace(job.context, device=job.model.device(job.context.device))
    job.model.load_libraries()

    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        fit = load_checkpoint(job.model, task, context)
        if fit is None:
            # No variable holds the rows, so that the fit can free them.
            fit = fit_predictor(job.model, task, _read_training_rows(job, task, features), context, job.start)
            save_checkpoint(fit, context)
        predictions = _predict_clips(job, task, fit, features)

    if job.is_nested and len(job.folds.held_out(job.fold)):
        fit = replace(fit, inner_predictions=_predict_inner_folds(job, features))
    if job.operating_point and job.fold != FINAL and len(predictions):
        inner_predictions = fit.inner_predictions if job.is_nested else _predict_inner_folds(job, features)
        positive = job.operating_point.positive
        predictions = job.operating_point.apply(predictions, inner_predictions)
        fit = replace(fit, predictor=fit.predictor.at_threshold(positive, predictions["threshold"].iloc[0]))
    return replace(fit, predictions=predictions)


def _read_training_rows(job: FoldJob, task: Task, features: FeatureRows) -> Rows:
    """Return the rows of the job's training clips, followed by those of their augmentations."""
    training = job.folds.training(job.fold)
    clips = pd.concat([training, job.folds.augmented_clips(training)])
    rows = task.rows(features[clips.index.to_numpy()], clips["label"].to_numpy(), clips["split_group"].to_numpy())
    subjects = pd.factorize(clips["subject"])[0] if is_by_subject(training) else None
    return replace(rows, augmented=~clips.index.isin(training.index), subjects=subjects)


def _predict_clips(job: FoldJob, task: Task, fit: Fit, features: FeatureRows) -> pd.DataFrame:
    """Predict the held-out clips and, for the final fit, the training clips too."""
    columns = task_from_labels(job.folds.clips["label"], task.classes).columns

    def predict(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        answers = fit.predictor.answers(features, clips.index.to_numpy())
        return make_predictions_table(clips, part, answers, columns).assign(**task.recorded)

    tables = []
    held_out = job.folds.held_out(job.fold)
    if len(held_out):
        tables.append(predict(held_out, "test" if job.fold == FINAL else "cv"))
    if job.fold == FINAL:
        training = job.folds.training(FINAL)
        parts = np.where(fit.validating[: len(training)], "validation", "train")
        tables.append(predict(training, parts)[training["scored"]])
    return pd.concat(tables) if tables else pd.DataFrame()


def _predict_inner_folds(job: FoldJob, features: FeatureRows) -> pd.DataFrame:
    """Cross-validate within the job's training clips, so that what learns from that owes nothing to held-out ones."""
    clips = job.folds.training(job.fold)
    n_folds = min(_INNER_FOLDS, clips["split_group"].nunique())
    numbers = stratified_group_kfold(clips["label"], clips["split_group"], n_folds) + 1
    inner = replace(job.folds, clips=clips.assign(fold=numbers, scored=clips["fold"] != NEVER_HELD_OUT))
    usable = [fold for fold in range(1, n_folds + 1) if inner.training(fold)["label"].nunique() > 1]
    if not usable:
        if job.is_nested:
            raise InputError("There are too few subjects to join the sound with covariates. Leave out --covariates.")
        raise InputError("There are too few subjects to set a threshold. Leave out --sensitivity and --specificity.")

    unobserved = FitContext(job.context.seed, job.context.device)
    jobs = [FoldJob(job.model, inner, fold, unobserved, job.start) for fold in usable]
    return pd.concat([fit_fold(inner_job, features).predictions for inner_job in jobs])


def save_checkpoint(fit: Fit, context: FitContext) -> None:
    """Keep a finished fit in the context's folder for checkpoints, if it has one."""
    folder = context.checkpoints
    if not folder:
        return

    fit.predictor.save(folder)
    model = fit.predictor.model
    recipe = model.model_dump(include=set(model.adaptive))
    record = [fit.validating.tolist(), fit.class_weights, fit.events, fit.seconds, recipe]
    with atomic_write(folder / _CHECKPOINT_RECORD) as temporary:
        temporary.write_text(json.dumps(record, default=float), encoding="utf-8")
    for epoch_checkpoint in folder.glob("*.pt"):  # the finished fit supersedes these
        epoch_checkpoint.unlink(missing_ok=True)


def load_checkpoint(model: Model, task: Task, context: FitContext) -> Fit | None:
    """Return the fit that was kept, if there is one, and report its epochs again."""
    folder = context.checkpoints
    if not folder or not (folder / _CHECKPOINT_RECORD).exists():
        return None

    validating, class_weights, stored_events, seconds, recipe = json.loads((folder / _CHECKPOINT_RECORD).read_bytes())
    events = [ProgressEvent(*fields) for fields in stored_events]
    for event in events:
        context.observer(event)
    predictor = Predictor.load(folder, model.with_recipe(recipe).with_scoring_device(context.device), task)
    return Fit(predictor, np.array(validating), class_weights, events, seconds)
