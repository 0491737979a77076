"""Fisher vectors (Perronnin et al., 2010), with kernel ridge regression behind them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import BOTH_TASKS, Range, TrainingData, Weights
from cry_experiments.models.classic.kernel_ridge import KernelRidge
from cry_experiments.models.speaker._background import Background, OnBackground, unit_length


class FisherVector(OnBackground):
    tasks = BOTH_TASKS
    search_space: ClassVar = {"gaussians": Range(low=8, high=128, log=True), "centre_clips": [False, True]}

    centre_clips: bool = True

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        background, _ = self.fit_background(data.train.features, context)
        vectors = replace(data.train, features=self._vectors(background, data.train.features))
        return vars(background) | KernelRidge().fit(TrainingData(vectors, None, data.class_weights), context)

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return KernelRidge().logits(weights, self._vectors(Background.among(weights), features))

    def _vectors(self, background: Background, clips: np.ndarray) -> np.ndarray:
        """The signed square root keeps a few loud or long sounds from ruling a clip's vector."""
        vectors = np.empty((len(clips), 2 * background.means.size), np.float32)
        for row, clip in enumerate(clips):
            gradients = background.gradients(self.read(clip)).reshape(1, -1)
            vectors[row] = unit_length(np.sign(gradients) * np.abs(gradients) ** 0.5)
        return vectors


MODEL = FisherVector
