"""I-vectors, from the total-variability model (Dehak et al., 2011): a clip moves the background's means in a subspace.

`matrix` spans that subspace, and is Gaussians × features × rank. `counts` and `offsets` are the statistics of
`Background`, for each clip.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent, ignore_progress
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.classic.linear_svc import LinearSvc
from cry_experiments.models.speaker._background import Background, SpeakerModel, normalise_length

_BLOCK_CLIPS = 256


class IVector(SpeakerModel):
    """A linear support vector machine on i-vectors that are centred and normalised in length."""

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

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        background, _ = self.fit_background(data.train.features, context)
        counts, offsets = self._statistics(background, data.train.features)

        matrix = 0.1 * np.random.default_rng(context.seed).normal(size=(*background.means.shape, self.rank))
        for iteration in range(1, self.iterations + 1):
            matrix, likelihood = em_step(matrix, counts, offsets)
            context.observer(ProgressEvent(iteration, self.iterations, {"train_loss": -likelihood / counts.sum()}))

        vectors = _extract_ivectors(matrix, counts, offsets)
        centre = vectors.mean(axis=0)
        rows = replace(data.train, features=normalise_length(vectors - centre))
        unobserved = replace(context, observer=ignore_progress)
        svm_weights = LinearSvc(C=self.C).fit(TrainingData(rows, None, data.class_weights), unobserved)
        return background.to_weights() | {"matrix": matrix, "centre": centre} | svm_weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        counts, offsets = self._statistics(Background.from_weights(weights), features)
        vectors = _extract_ivectors(weights["matrix"], counts, offsets)
        return LinearSvc().logits(weights, normalise_length(vectors - weights["centre"]))

    def _statistics(self, background: Background, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_clip = [background.statistics(self.read_frames(clip)) for clip in clips]
        return np.stack([counts for counts, _ in by_clip]), np.stack([offsets for _, offsets in by_clip])


MODEL = IVector


def em_step(matrix: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, float]:
    """Return a better matrix, and the given one's log-likelihood ratio to no variability at all."""
    gaussians, _, rank = matrix.shape
    moments_by_gaussian = np.zeros((gaussians, rank, rank))
    total_moments = np.zeros((rank, rank))
    cross_products = np.zeros(matrix.shape)
    likelihood = 0.0
    for posterior in _posteriors(matrix, counts, offsets):
        moments = posterior.covariances + posterior.means[:, :, None] * posterior.means[:, None]
        moments_by_gaussian += np.tensordot(counts[posterior.clips], moments, (0, 0))
        total_moments += moments.sum(axis=0)
        cross_products += np.tensordot(offsets[posterior.clips], posterior.means, (0, 0))
        likelihood += posterior.likelihood

    regularised = moments_by_gaussian + 1e-9 * np.eye(rank)  # a Gaussian may have no frames
    solved = np.linalg.solve(regularised, cross_products.mT).mT
    # Minimum divergence: folding the i-vectors' spread into the matrix saves most of the iterations.
    return solved @ np.linalg.cholesky(total_moments / len(counts)), likelihood


def _extract_ivectors(matrix: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.concatenate([posterior.means for posterior in _posteriors(matrix, counts, offsets)])


class _Posterior(NamedTuple):
    """The distributions of the i-vectors of a block of clips."""

    clips: slice
    means: np.ndarray
    covariances: np.ndarray
    likelihood: float
    """The block's log-likelihood ratio to no variability at all."""


def _posteriors(matrix: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> Iterator[_Posterior]:
    grams = matrix.mT @ matrix
    for block in block_slices(len(counts), _BLOCK_CLIPS):
        precisions = np.eye(matrix.shape[2]) + np.tensordot(counts[block], grams, 1)
        projections = np.tensordot(offsets[block], matrix, 2)
        covariances = np.linalg.inv(precisions)
        means = np.matvec(covariances, projections)
        likelihood = ((means * projections).sum() - np.linalg.slogdet(precisions).logabsdet.sum()) / 2
        yield _Posterior(block, means, covariances, likelihood)
