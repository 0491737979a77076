"""I-vectors, normalised in length, with a linear support vector machine behind them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from cry_experiments.job import Epoch, Job, ignore
from cry_experiments.models._background import Background, OnBackground
from cry_experiments.models._base import Range, Task, Weights
from cry_experiments.models._total_variability import em_step, ivectors
from cry_experiments.models.linear_svc import LinearSvc


class IVector(OnBackground):
    requirements = LinearSvc.requirements
    search_space: ClassVar = {
        "gaussians": Range(low=8, high=128, log=True),
        "rank": Range(low=20, high=200, log=True),
        "C": Range(low=0.01, high=10, log=True),
        "centre_clips": [False, True],
    }

    centre_clips: bool = True
    rank: PositiveInt = 100
    iterations: PositiveInt = 5
    C: PositiveFloat = 1

    def fit(self, task: Task, job: Job, start: Weights | None = None) -> Weights:
        background, _ = self.fit_background(task.train.features, job)
        counts, offsets = self._statistics(background, task.train.features)
        matrix = 0.1 * np.random.default_rng(job.seed).normal(size=(*background.means.shape, self.rank))
        for iteration in range(1, self.iterations + 1):
            matrix, likelihood = em_step(matrix, counts, offsets)
            job.observer(Epoch(iteration, self.iterations, {"train_loss": -likelihood / counts.sum()}))
        vectors = ivectors(matrix, counts, offsets)
        centre = vectors.mean(axis=0)
        normalised = Task(replace(task.train, features=_unit_length(vectors - centre)), None, task.class_weights)
        back_end = LinearSvc(C=self.C).fit(normalised, replace(job, observer=ignore))
        return vars(background) | {"matrix": matrix, "centre": centre} | back_end

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        vectors = ivectors(weights["matrix"], *self._statistics(Background.among(weights), features))
        return LinearSvc().logits(weights, _unit_length(vectors - weights["centre"]))

    def _statistics(self, background: Background, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, offsets = zip(*(background.statistics(self.read(clip)) for clip in clips), strict=True)
        return np.stack(counts), np.stack(offsets)


def _unit_length(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)).astype(np.float32)


MODEL = IVector
