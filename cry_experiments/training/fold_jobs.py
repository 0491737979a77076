"""One fit: on the clips outside a fold, then scored on those inside it."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.evaluation.predictions import prediction_rows
from cry_experiments.fit_context import TRAINING, FitContext, Observer, ProgressEvent
from cry_experiments.models import Model
from cry_experiments.pipeline.predictor import Predictor
from cry_experiments.rows import FeatureRows, Rows
from cry_experiments.splitting.folds import TEST, Folds
from cry_experiments.text import in_order
from cry_experiments.training.checkpoints import Learnt
from cry_experiments.training.fitting import class_weights, fit, prepare

FINAL = TEST
"""The fit on all development clips is the one that holds out the test part."""


@dataclass(frozen=True)
class FoldJob:
    model: Model
    split: Folds
    fold: int = FINAL
    context: FitContext = field(default_factory=FitContext)
    start: Predictor | None = None
    """A predictor whose preprocessing is kept, and whose weights, if it has any, are trained further."""

    def observed_by(self, observer: Observer) -> Self:
        return replace(self, context=replace(self.context, observer=observer))


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    predictions: pd.DataFrame
    class_weights: dict[str, float]
    epochs: list[ProgressEvent]
    seconds: float

    @cached_property
    def curves(self) -> pd.DataFrame:
        """A row for each epoch."""
        return self.stage(TRAINING)

    def stage(self, name: str) -> pd.DataFrame:
        rows = {epoch.number: epoch.metrics for epoch in self.epochs if epoch.stage == name}
        return pd.DataFrame.from_dict(rows, orient="index")

    @property
    def converged(self) -> bool | None:
        """None if the model has no test of convergence."""
        return bool(self.curves["converged"].iloc[-1]) if "converged" in self.curves else None


def fit_fold(job: FoldJob, features: FeatureRows) -> Fit:
    split = job.split
    classes = in_order([*split.classes, *(job.start.classes if job.start else ())])

    def predicted(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        probabilities = learnt.predictor.probabilities_at(features, clips.index.to_numpy())
        return prediction_rows(clips, part, probabilities, learnt.predictor.classes, classes)

    training, held_out = split.training(job.fold), split.held_out(job.fold)
    context = replace(job.context, device=job.model.device(job.context.device))
    job.model.load_libraries()
    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        learnt = Learnt.recall(job.model, context) or _learn(job, features, context)
        tables = [predicted(held_out, "test" if job.fold == FINAL else "cv")] if len(held_out) else []
        if job.fold == FINAL:
            own = predicted(training, np.where(learnt.validating, "validation", "train"))
            tables.append(own[training["scored"]])
    predictions = pd.concat(tables) if tables else pd.DataFrame()
    return Fit(learnt.predictor, predictions, learnt.class_weights, learnt.epochs, learnt.seconds)


def _learn(job: FoldJob, features: FeatureRows, context: FitContext) -> Learnt:
    model, start, epochs = job.model, job.start, []

    def record(epoch: ProgressEvent) -> None:
        epochs.extend([epoch] if epoch.metrics else [])
        context.observer(epoch)

    recorded, started = replace(context, observer=record), time.perf_counter()
    rows = _rows(features, job.split.training(job.fold), start)
    prepared = prepare(model, rows, recorded, start.preprocessor if start else None)
    del rows  # after selection, most of it is no longer needed
    predictor = fit(model, prepared, recorded, (start.weights or None) if start else None)
    weights = dict(zip(predictor.classes, class_weights(model, prepared.train).tolist(), strict=True))
    return Learnt(predictor, prepared.validating, weights, epochs, time.perf_counter() - started).kept(context)


def _rows(features: FeatureRows, clips: pd.DataFrame, start: Predictor | None) -> Rows:
    classes = start.classes if start else ()
    return Rows.of(
        features[clips.index.to_numpy()], clips["label"].to_numpy(), clips["split_group"].to_numpy(), classes
    )
