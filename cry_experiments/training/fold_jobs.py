"""One fit: on the clips outside a fold, then scored on those inside it."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.evaluation.predictions import prediction_rows
from cry_experiments.evaluation.task import Classification
from cry_experiments.fit_context import FitContext, Observer
from cry_experiments.models.base import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.rows import FeatureRows, Rows
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.training.checkpoints import load_checkpoint, save_checkpoint
from cry_experiments.training.fitting import Fit, fit_predictor

FINAL = TEST
"""The fit on all development clips is the one that holds out the test part."""


@dataclass(frozen=True)
class FoldJob:
    model: Model
    folds: Folds
    fold: int = FINAL
    context: FitContext = field(default_factory=FitContext)
    start: Predictor | None = None
    """A predictor whose preprocessing is kept, and whose weights, if it has any, are trained further."""

    def observed_by(self, observer: Observer) -> Self:
        return replace(self, context=replace(self.context, observer=observer))


def fit_fold(job: FoldJob, features: FeatureRows) -> Fit:
    folds, start = job.folds, job.start
    training, held_out = folds.training(job.fold), folds.held_out(job.fold)
    task = start.task if start else Classification.of(training["label"])
    columns = Classification.of([*folds.classes, *task.classes]).columns

    def training_rows() -> Rows:
        return task.rows(
            features[training.index.to_numpy()], training["label"].to_numpy(), training["split_group"].to_numpy()
        )

    def predicted(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        return prediction_rows(clips, part, fit.predictor.answers(features, clips.index.to_numpy()), columns)

    context = replace(job.context, device=job.model.device(job.context.device))
    job.model.load_libraries()
    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        kept = load_checkpoint(job.model, task, context)
        fit = kept or save_checkpoint(fit_predictor(job.model, task, training_rows(), context, start), context)
        tables = [predicted(held_out, "test" if job.fold == FINAL else "cv")] if len(held_out) else []
        if job.fold == FINAL:
            tables.append(predicted(training, np.where(fit.validating, "validation", "train"))[training["scored"]])
    return replace(fit, predictions=pd.concat(tables) if tables else pd.DataFrame())
