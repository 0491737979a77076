"""One fit: on the clips outside a fold, then scored on those inside it."""

import time
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.corpus.rows import FeatureRows, Rows
from cry_experiments.corpus.splits import TEST, Split
from cry_experiments.evaluation.predictions import prediction_rows
from cry_experiments.job import Epoch, Job, Observer
from cry_experiments.models import Model
from cry_experiments.text import in_order
from cry_experiments.training.fitting import class_weights, fit, prepare
from cry_experiments.training.predictor import Predictor

FINAL = TEST
"""The fit on all development clips is the one that holds out the test part."""


@dataclass(frozen=True)
class Plan:
    model: Model
    split: Split
    fold: int = FINAL
    job: Job = field(default_factory=Job)
    start: Predictor | None = None
    """A predictor whose preprocessing is kept, and whose weights, if it has any, are trained further."""

    def observed_by(self, observer: Observer) -> Self:
        return replace(self, job=replace(self.job, observer=observer))


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    predictions: pd.DataFrame
    class_weights: dict[str, float]
    curves: pd.DataFrame
    """A row for each epoch."""
    seconds: float

    @property
    def converged(self) -> bool | None:
        """None if the model has no test of convergence."""
        return bool(self.curves["converged"].iloc[-1]) if "converged" in self.curves else None


def fit_fold(plan: Plan, features: FeatureRows) -> Fit:
    model, split, start = plan.model, plan.split, plan.start
    classes = in_order([*split.classes, *(start.classes if start else ())])
    epochs: dict[int, dict[str, float]] = {}

    def record(epoch: Epoch) -> None:
        epochs[epoch.number] = dict(epoch.metrics)
        plan.job.observer(epoch)

    def predicted(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        probabilities = predictor.probabilities_at(features, clips.index.to_numpy())
        return prediction_rows(clips, part, probabilities, predictor.classes, classes)

    training, held_out = split.training(plan.fold), split.held_out(plan.fold)
    model.load_libraries()
    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        started = time.perf_counter()
        prepared = prepare(model, _rows(features, training, start), plan.job, start.preprocessor if start else None)
        predictor = fit(model, prepared, replace(plan.job, observer=record), (start.weights or None) if start else None)
        seconds = time.perf_counter() - started

        tables = [predicted(held_out, "test" if plan.fold == FINAL else "cv")] if len(held_out) else []
        if plan.fold == FINAL:
            own = predicted(training, np.where(prepared.validating, "validation", "train"))
            tables.append(own[training["scored"]])
    weights = dict(zip(predictor.classes, class_weights(model, prepared.train).tolist(), strict=True))
    predictions = pd.concat(tables) if tables else pd.DataFrame()
    return Fit(predictor, predictions, weights, pd.DataFrame.from_dict(epochs, orient="index"), seconds)


def _rows(features: FeatureRows, clips: pd.DataFrame, start: Predictor | None) -> Rows:
    classes = start.classes if start else ()
    return Rows.of(features[clips.index.to_numpy()], clips["label"].to_numpy(), clips["unit"].to_numpy(), classes)
