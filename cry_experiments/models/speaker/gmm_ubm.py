"""GMM-UBM (Reynolds et al., 2000): each class is the background model with its means adapted by MAP."""

from typing import ClassVar

import numpy as np
from pydantic import Field, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.speaker._background import Background, SpeakerModel


class GmmUbm(SpeakerModel):
    """A Gaussian mixture for each class, scored against the background model."""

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
            clip_counts, clip_offsets = background.statistics(self.read_frames(clip))
            counts[label] += data.class_weights[label] * clip_counts
            offsets[label] += data.class_weights[label] * clip_offsets
        adapted = background.means + background.deviations * offsets / (counts[:, :, None] + self.relevance)
        return background.to_weights() | {"class_means": adapted}

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        """Return the log-likelihood ratio of each class to the background, for each clip's mean frame."""
        background = Background.from_weights(weights)
        ratios = []
        for clip in features:
            frames = self.read_frames(clip)
            baseline = background.log_likelihoods(frames, background.means).mean()
            by_class = [background.log_likelihoods(frames, means).mean() for means in weights["class_means"]]
            ratios.append(np.array(by_class) - baseline)
        return np.array(ratios)


MODEL = GmmUbm
