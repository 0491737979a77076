"""The baseline: always the commonest class in training, or the mean."""

from typing import Literal

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import BOTH_TASKS, Model, TrainingData, Weights


class Majority(Model):
    class_weight: Literal["none"] = "none"
    tasks = BOTH_TASKS

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        if data.train.values is not None:
            return {"mean": data.train.values.mean(keepdims=True)}
        return {"shares": data.train.counts() / len(data.train)}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.tile(weights["mean"] if "mean" in weights else np.log(weights["shares"]), (len(features), 1))


MODEL = Majority
