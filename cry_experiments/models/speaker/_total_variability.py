"""The total-variability model (Dehak et al., 2011): a clip moves the background's means within one subspace.

`matrix` is Gaussians × features × rank. `counts` and `offsets` are the statistics of `Background`, for each clip.
"""

from collections.abc import Iterator

import numpy as np

from cry_experiments.data.rows import block_slices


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
