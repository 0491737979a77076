"""I-vectors, normalised in length, with a linear support vector machine behind them."""

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from cry_experiments.common.progress import FitContext, ProgressEvent, ignore_progress
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.classic.linear_svc import LinearSvc
from cry_experiments.models.speaker._background import Background, OnBackground, unit_length


class IVector(OnBackground):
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
        vectors = ivectors(matrix, counts, offsets)
        centre = vectors.mean(axis=0)
        normalised = TrainingData(replace(data.train, features=unit_length(vectors - centre)), None, data.class_weights)
        back_end = LinearSvc(C=self.C).fit(normalised, replace(context, observer=ignore_progress))
        return vars(background) | {"matrix": matrix, "centre": centre} | back_end

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        vectors = ivectors(weights["matrix"], *self._statistics(Background.among(weights), features))
        return LinearSvc().logits(weights, unit_length(vectors - weights["centre"]))

    def _statistics(self, background: Background, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        counts, offsets = zip(*(background.statistics(self.read(clip)) for clip in clips), strict=True)
        return np.stack(counts), np.stack(offsets)


MODEL = IVector


def ivectors(matrix: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return np.concatenate([means for _, means, _, _ in _posteriors(matrix, counts, offsets)])


def em_step(matrix: np.ndarray, counts: np.ndarray, offsets: np.ndarray) -> tuple[np.ndarray, float]:
    """A better matrix, and the given one's log-likelihood ratio to no variability at all."""
    gaussians, _, rank = matrix.shape
    weighted, products = np.zeros((gaussians, rank, rank)), np.zeros(matrix.shape)
    overall, likelihood = np.zeros((rank, rank)), 0.0
    for block, means, covariances, own_likelihood in _posteriors(matrix, counts, offsets):
        moments = covariances + means[:, :, None] * means[:, None]
        weighted += np.tensordot(counts[block], moments, (0, 0))
        products += np.tensordot(offsets[block], means, (0, 0))
        overall += moments.sum(axis=0)
        likelihood += own_likelihood
    solved = np.linalg.solve(weighted + 1e-9 * np.eye(rank), products.mT).mT  # a Gaussian may have no frames
    # Minimum divergence: folding the i-vectors' spread into the matrix saves most of the iterations.
    return solved @ np.linalg.cholesky(overall / len(counts)), likelihood


def _posteriors(
    matrix: np.ndarray, counts: np.ndarray, offsets: np.ndarray
) -> Iterator[tuple[slice, np.ndarray, np.ndarray, float]]:
    """For each block of clips: the means and covariances of their i-vectors, and their log-likelihood ratio."""
    squares = matrix.mT @ matrix
    for block in block_slices(len(counts), 256):
        precisions = np.eye(matrix.shape[2]) + np.tensordot(counts[block], squares, 1)
        projections = np.tensordot(offsets[block], matrix, 2)
        covariances = np.linalg.inv(precisions)
        means = np.matvec(covariances, projections)
        yield block, means, covariances, ((means * projections).sum() - np.linalg.slogdet(precisions)[1].sum()) / 2
