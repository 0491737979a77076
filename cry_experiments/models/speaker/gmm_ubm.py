"""GMM-UBM (Reynolds et al., 2000): each class is the background model with its means adapted by MAP."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.speaker._background import Background, OnBackground


class GmmUbm(OnBackground):
    search_space: ClassVar = {
        "gaussians": Range(low=8, high=256, log=True),
        "relevance": Range(low=1, high=256, log=True),
        "centre_clips": [False, True],
    }

    gaussians: PositiveInt = 64
    relevance: float = Field(16, gt=0, description="So many frames move a mean half of the way")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        background, losses = self.fit_background(data.train.features, context)
        for iteration, loss in enumerate(losses, start=1):
            context.observer(ProgressEvent(iteration, len(losses), {"train_loss": loss}))
        counts = np.zeros((len(data.train.classes), len(background.shares)))
        offsets = np.zeros((len(counts), *background.means.shape))
        for clip, label in zip(data.train.features, data.train.labels, strict=True):
            own_counts, own_offsets = background.statistics(self.read(clip))
            counts[label] += data.class_weights[label] * own_counts
            offsets[label] += data.class_weights[label] * own_offsets
        adapted = background.means + background.deviations * offsets / (counts[:, :, None] + self.relevance)
        return vars(background) | {"class_means": adapted}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """The log-likelihood ratio of each class to the background, for the mean frame."""
        background, models = Background.among(weights), [weights["means"], *weights["class_means"]]
        scores = np.array(
            [[background.log_likelihoods(clip, means).mean() for means in models] for clip in map(self.read, features)]
        )
        return scores[:, 1:] - scores[:, :1]


MODEL = GmmUbm
