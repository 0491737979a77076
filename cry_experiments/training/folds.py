"""One fit: on the clips outside a fold, then scored on those inside it."""

import time
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.corpus.rows import FeatureRows, Rows
from cry_experiments.corpus.splits import TEST, Split
from cry_experiments.evaluation.predictions import prediction_rows
from cry_experiments.job import TRAINING, Epoch, Job, Observer
from cry_experiments.models import Model
from cry_experiments.text import in_order
from cry_experiments.training.fitting import class_weights, fit, prepare
from cry_experiments.training.learnt import Learnt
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
    epochs: list[Epoch]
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


def fit_fold(plan: Plan, features: FeatureRows) -> Fit:
    split = plan.split
    classes = in_order([*split.classes, *(plan.start.classes if plan.start else ())])

    def predicted(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        probabilities = learnt.predictor.probabilities_at(features, clips.index.to_numpy())
        return prediction_rows(clips, part, probabilities, learnt.predictor.classes, classes)

    training, held_out = split.training(plan.fold), split.held_out(plan.fold)
    job = replace(plan.job, device=plan.model.device(plan.job.device))
    plan.model.load_libraries()
    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        learnt = Learnt.recall(plan.model, job) or _learn(plan, features, job)
        tables = [predicted(held_out, "test" if plan.fold == FINAL else "cv")] if len(held_out) else []
        if plan.fold == FINAL:
            own = predicted(training, np.where(learnt.validating, "validation", "train"))
            tables.append(own[training["scored"]])
    predictions = pd.concat(tables) if tables else pd.DataFrame()
    return Fit(learnt.predictor, predictions, learnt.class_weights, learnt.epochs, learnt.seconds)


def _learn(plan: Plan, features: FeatureRows, job: Job) -> Learnt:
    model, start, epochs = plan.model, plan.start, []

    def record(epoch: Epoch) -> None:
        epochs.extend([epoch] if epoch.metrics else [])
        job.observer(epoch)

    recorded, started = replace(job, observer=record), time.perf_counter()
    rows = _rows(features, plan.split.training(plan.fold), start)
    prepared = prepare(model, rows, recorded, start.preprocessor if start else None)
    del rows  # after selection, most of it is no longer needed
    predictor = fit(model, prepared, recorded, (start.weights or None) if start else None)
    weights = dict(zip(predictor.classes, class_weights(model, prepared.train).tolist(), strict=True))
    return Learnt(predictor, prepared.validating, weights, epochs, time.perf_counter() - started).kept(job)


def _rows(features: FeatureRows, clips: pd.DataFrame, start: Predictor | None) -> Rows:
    classes = start.classes if start else ()
    return Rows.of(features[clips.index.to_numpy()], clips["label"].to_numpy(), clips["unit"].to_numpy(), classes)
