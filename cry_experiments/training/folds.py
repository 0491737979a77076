"""One fit: on the clips outside a fold, then scored on those inside it."""

import time
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.corpus.rows import Epoch, Job, Rows
from cry_experiments.corpus.splits import TEST, Split
from cry_experiments.evaluation.predictions import prediction_rows
from cry_experiments.models import Model
from cry_experiments.training.fitting import class_weights, fit, prepare
from cry_experiments.training.predictor import Predictor

FINAL = TEST
"""The fit on all development clips is the one that holds out the test part."""


@dataclass(frozen=True)
class Fit:
    predictor: Predictor
    predictions: pd.DataFrame
    class_weights: dict[str, float]
    curves: pd.DataFrame
    """A row for each epoch."""
    seconds: float


def fit_fold(model: Model, features: np.ndarray, split: Split, fold: int, job: Job) -> Fit:
    epochs: dict[int, dict[str, float]] = {}

    def record(epoch: Epoch) -> None:
        epochs[epoch.number] = dict(epoch.metrics)
        job.observer(epoch)

    def predicted(clips: pd.DataFrame, part: str | np.ndarray) -> pd.DataFrame:
        probabilities = predictor.probabilities(features, clips.index.to_numpy())
        return prediction_rows(clips, part, probabilities, predictor.classes, split.classes)

    training, held_out = split.training(fold), split.held_out(fold)
    # The number of threads changes how sums are rounded, and so the result. Cores go to fits side by side instead.
    with threadpool_limits(1):
        started = time.perf_counter()
        prepared = prepare(model, _rows(features, training), job)
        predictor = fit(model, prepared, replace(job, observer=record))
        seconds = time.perf_counter() - started

        tables = [predicted(held_out, "test" if fold == FINAL else "cv")] if len(held_out) else []
        if fold == FINAL:
            own = predicted(training, np.where(prepared.validating, "validation", "train"))
            tables.append(own[training["scored"]])
    weights = dict(zip(predictor.classes, class_weights(model, prepared.train).tolist(), strict=True))
    predictions = pd.concat(tables) if tables else pd.DataFrame()
    return Fit(predictor, predictions, weights, pd.DataFrame.from_dict(epochs, orient="index"), seconds)


def _rows(features: np.ndarray, clips: pd.DataFrame) -> Rows:
    return Rows.of(features[clips.index], clips["label"].to_numpy(), clips["unit"].to_numpy())
