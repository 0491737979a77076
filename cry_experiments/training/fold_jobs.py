"""One fit: on the clips outside a fold, then scored on those inside it."""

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
from cry_experiments.evaluation.task import Task, apply_threshold, task_from_labels, without_tuning
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.splitting.folds import NEVER_HELD_OUT, TEST, Folds
from cry_experiments.splitting.group_kfold import stratified_group_kfold
from cry_experiments.training.fitting import Fit, fit_predictor
from feature_store.errors import InputError
from feature_store.runtime.files import atomic_write

FINAL = TEST
"""The fit on all development clips is the one that holds out the test part."""
_INNER_FOLDS = 4


@dataclass(frozen=True)
class FoldJob:
    model: Model
    folds: Folds
    fold: int = FINAL
    context: FitContext = field(default_factory=FitContext)
    start: Predictor | None = None
    """A predictor whose preprocessing is kept, and whose weights, if it has any, are trained further."""
    operating_point: OperatingPoint | None = None

    def of_fold(self, fold: int, name: str = "fold") -> Self:
        """Gives the job of another fold, whose checkpoints go into a folder of their own."""
        checkpoints = self.context.checkpoints and self.context.checkpoints / f"{name}{fold}"
        return replace(self, fold=fold, context=replace(self.context, checkpoints=checkpoints))

    def observed_by(self, observer: Observer) -> Self:
        return replace(self, context=replace(self.context, observer=observer))


def fit_fold(job: FoldJob, features: FeatureRows) -> Fit:
    folds, start = job.folds, job.start
    training, held_out = folds.training(job.fold), folds.held_out(job.fold)
    task = without_tuning(start.task) if start else task_from_labels(training["label"])
    columns = task_from_labels(folds.clips["label"], task.classes).columns

    def training_rows() -> Rows:
        own = pd.concat([training, folds.augmented_clips(training)])
        rows = task.rows(features[own.index.to_numpy()], own["label"].to_numpy(), own["split_group"].to_numpy())
        return replace(rows, augmented=~own.index.isin(training.index))

    def predicted(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        return make_predictions_table(
            clips, part, fit.predictor.answers(features, clips.index.to_numpy()), columns
        ).assign(**task.recorded)

    context = replace(job.context, device=job.model.device(job.context.device))
    job.model.load_libraries()
    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        kept = load_checkpoint(job.model, task, context)
        fit = kept or save_checkpoint(fit_predictor(job.model, task, training_rows(), context, start), context)
        tables = [predicted(held_out, "test" if job.fold == FINAL else "cv")] if len(held_out) else []
        if job.fold == FINAL:
            parts = np.where(fit.validating[: len(training)], "validation", "train")
            tables.append(predicted(training, parts)[training["scored"]])
    predictions = pd.concat(tables) if tables else pd.DataFrame()
    if job.operating_point and job.fold != FINAL and len(predictions):
        positive = job.operating_point.positive
        threshold = job.operating_point.threshold(_inner_predictions(job, features))
        predictions = apply_threshold(predictions, positive, threshold)
        fit = replace(fit, predictor=fit.predictor.at_threshold(positive, threshold))
    return replace(fit, predictions=predictions)


def _inner_predictions(job: FoldJob, features: FeatureRows) -> pd.DataFrame:
    """Cross-validates within the job's training clips, so that a threshold owes nothing to the held-out ones."""
    clips = job.folds.training(job.fold)
    count = min(_INNER_FOLDS, clips["split_group"].nunique())
    numbers = stratified_group_kfold(clips["label"], clips["split_group"], count) + 1
    inner = replace(job.folds, clips=clips.assign(fold=numbers, scored=clips["fold"] != NEVER_HELD_OUT))
    quiet = FitContext(job.context.seed, job.context.device)
    usable = [fold for fold in range(1, count + 1) if inner.training(fold)["label"].nunique() > 1]
    if not usable:
        raise InputError("There are too few subjects to set a threshold. Leave out --sensitivity and --specificity.")
    return pd.concat(
        [fit_fold(FoldJob(job.model, inner, fold, quiet, job.start), features).predictions for fold in usable]
    )


_RECORD = "fit.json"
"""It is written last, so a folder without it holds no finished fit."""


def save_checkpoint(fit: Fit, context: FitContext) -> Fit:
    if folder := context.checkpoints:
        fit.predictor.save(folder)
        model = fit.predictor.model
        chosen = model.model_dump(include=set(model.adaptive))
        record = [fit.validating.tolist(), fit.class_weights, fit.events, fit.seconds, chosen]
        with atomic_write(folder / _RECORD) as temporary:
            temporary.write_text(json.dumps(record, default=float), encoding="utf-8")
        for superseded in folder.glob("*.pt"):
            superseded.unlink(missing_ok=True)
    return fit


def load_checkpoint(model: Model, task: Task, context: FitContext) -> Fit | None:
    """Gives the fit that was kept, if there is one, and reports its epochs again."""
    if not context.checkpoints or not (context.checkpoints / _RECORD).exists():
        return None
    validating, class_weights, records, seconds, chosen = json.loads((context.checkpoints / _RECORD).read_bytes())
    events = [ProgressEvent(*record) for record in records]
    for event in events:
        context.observer(event)
    predictor = Predictor.load(context.checkpoints, model.with_recipe(chosen).with_scoring_device(context.device), task)
    return Fit(predictor, np.array(validating), class_weights, events, seconds)
