"""A universal background model: a mixture of diagonal Gaussians over the frames of all training clips."""

import warnings
from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import logsumexp, softmax

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Model, Weights

_FRAMES_TO_FIT_ON = 30_000
_FRAMES_FOR_A_GAUSSIAN = 10
_LEAST_VARIANCE = 0.01
"""As a share of all frames' variance. Runs of identical frames would otherwise get a Gaussian of no width."""


@dataclass(frozen=True)
class Background:
    shares: np.ndarray
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def among(cls, weights: Weights) -> Self:
        return cls(*(weights[field.name] for field in fields(cls)))

    def log_likelihoods(self, frames: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Of each frame, with these means in place of the Gaussians' own."""
        return logsumexp(self._joint(frames, means), axis=1)

    def statistics(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each Gaussian: its count of frames, and the sum of their offsets from its mean, in its deviations."""
        belonging = softmax(self._joint(frames, self.means), axis=1)
        counts = belonging.sum(axis=0)
        return counts, (belonging.T @ frames - counts[:, None] * self.means) / self.deviations

    def gradients(self, frames: np.ndarray) -> np.ndarray:
        """Of the mean frame's log-likelihood, by each mean and each deviation, in units of their Fisher information."""
        belonging = softmax(self._joint(frames, self.means), axis=1).T / len(frames)
        shares, first, second = belonging.sum(axis=1, keepdims=True), belonging @ frames, belonging @ frames**2
        of_means = (first - shares * self.means) / self.deviations
        of_deviations = (second - 2 * self.means * first + shares * self.means**2) / self.deviations**2 - shares
        return np.hstack([of_means, of_deviations / 2**0.5]) / self.shares[:, None] ** 0.5

    def _joint(self, frames: np.ndarray, means: np.ndarray) -> np.ndarray:
        precisions = self.deviations**-2.0
        own = np.log(self.shares) - (means**2 * precisions - np.log(precisions / (2 * np.pi))).sum(axis=1) / 2
        return own + frames @ (means * precisions).T - frames**2 @ precisions.T / 2


class OnBackground(Model):
    """A model that starts from a background model of its own training clips."""

    frames = "mfcc"

    gaussians: PositiveInt = 32
    background_iterations: PositiveInt = 20
    centre_clips: bool = Field(False, description="Takes each clip's mean, and with it the microphone, off its frames")

    def load_libraries(self) -> None:
        import sklearn.mixture  # noqa: F401

    def read(self, clip: np.ndarray) -> np.ndarray:
        frames = np.asarray(clip).astype(np.float64)
        return frames - frames.mean(axis=0) if self.centre_clips else frames

    def fit_background(self, clips: np.ndarray, context: FitContext) -> tuple[Background, list[float]]:
        """With its negative log-likelihood for a frame, after each iteration. It holds only a sample of the frames."""
        from sklearn.mixture import GaussianMixture

        rng, quota = np.random.default_rng(context.seed), max(1, _FRAMES_TO_FIT_ON // len(clips))
        sample = np.concatenate([rng.permutation(self.read(clip))[:quota].copy() for clip in clips])
        centre, spread = sample.mean(axis=0), sample.std(axis=0).clip(min=1e-6)
        mixture = GaussianMixture(
            max(1, min(self.gaussians, len(sample) // _FRAMES_FOR_A_GAUSSIAN)),
            covariance_type="diag",
            reg_covar=_LEAST_VARIANCE,
            max_iter=self.background_iterations,
            random_state=context.seed,
        )
        with warnings.catch_warnings(action="ignore"):  # a fixed number of iterations is the usual practice
            mixture.fit((sample - centre) / spread)
        background = Background(mixture.weights_, centre + spread * mixture.means_, spread * mixture.covariances_**0.5)
        return background, [np.log(spread).sum() - bound for bound in mixture.lower_bounds_]


def unit_length(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)).astype(np.float32)
