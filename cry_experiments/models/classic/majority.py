"""The baseline: always the commonest class in training."""

from typing import Literal

import numpy as np

from cry_experiments.fit_context import FitContext
from cry_experiments.models.base import Model, TrainingData, Weights


class Majority(Model):
    class_weight: Literal["none"] = "none"

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        return {"shares": data.train.counts() / len(data.train)}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.tile(np.log(weights["shares"]), (len(features), 1))


MODEL = Majority
