"""The baseline: always the commonest class in training."""

from typing import Literal

import numpy as np

from cry_experiments.job import Job
from cry_experiments.models._base import Model, Task, Weights


class Majority(Model):
    class_weight: Literal["none"] = "none"

    def fit(self, task: Task, job: Job, start: Weights | None = None) -> Weights:
        return {"shares": task.train.counts() / len(task.train)}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return np.tile(np.log(weights["shares"]), (len(features), 1))


MODEL = Majority
