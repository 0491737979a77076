"""The baseline: always the commonest class in training, or the mean."""

from typing import Literal

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import BOTH_TASKS, Model, TrainingData, Weights


class Majority(Model):
    """A model that ignores the features, as scikit-learn's DummyClassifier and DummyRegressor do."""

    tasks = BOTH_TASKS

    class_weight: Literal["none"] = "none"

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        if data.train.values is not None:
            return {"mean": data.train.values.mean(keepdims=True)}
        return {"shares": data.train.counts() / len(data.train)}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        answer = weights["mean"] if "mean" in weights else np.log(weights["shares"])
        return np.tile(answer, (len(features), 1))


MODEL = Majority
