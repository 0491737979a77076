"""Fisher vectors (Perronnin et al., 2010), with kernel ridge regression behind them."""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import BOTH_TASKS, Range, TrainingData, Weights
from cry_experiments.models.classic.kernel_ridge import KernelRidge
from cry_experiments.models.speaker._background import Background, SpeakerModel, normalise_length


class FisherVector(SpeakerModel):
    """Kernel ridge regression on how each clip's frames would move the background model."""

    tasks = BOTH_TASKS
    search_space: ClassVar = {"gaussians": Range(low=8, high=128, log=True), "centre_clips": [False, True]}

    centre_clips: bool = True

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        background, _ = self.fit_background(data.train.features, context)
        rows = replace(data.train, features=self._encode(background, data.train.features))
        ridge_weights = KernelRidge().fit(TrainingData(rows, None, data.class_weights), context)
        return background.to_weights() | ridge_weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return KernelRidge().logits(weights, self._encode(Background.from_weights(weights), features))

    def _encode(self, background: Background, clips: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(clips), 2 * background.means.size), np.float32)
        for row, clip in enumerate(clips):
            gradients = background.gradients(self.read_frames(clip)).reshape(1, -1)
            # The signed square root keeps a few loud or long sounds from ruling a clip's vector.
            vectors[row] = normalise_length(np.sign(gradients) * np.abs(gradients) ** 0.5)
        return vectors


MODEL = FisherVector
