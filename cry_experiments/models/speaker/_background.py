"""A universal background model: a mixture of diagonal Gaussians over the frames of all training clips."""

import warnings
from dataclasses import dataclass
from typing import Self

import numpy as np
from pydantic import Field, PositiveInt
from scipy.special import logsumexp, softmax

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Model, Weights

_MAX_FRAMES = 30_000
_MIN_FRAMES_PER_GAUSSIAN = 10
_MIN_VARIANCE = 0.01
"""As a share of all frames' variance. Runs of identical frames would otherwise get a Gaussian of no width."""


@dataclass(frozen=True)
class Background:
    """A fitted mixture of diagonal Gaussians. Each array has a row for each Gaussian."""

    shares: np.ndarray
    """The mixture's weights."""
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Take the mixture from among a model's weights."""
        return cls(weights["shares"], weights["means"], weights["deviations"])

    def to_weights(self) -> Weights:
        """Return the arrays that `from_weights` reads."""
        return {"shares": self.shares, "means": self.means, "deviations": self.deviations}

    def log_likelihoods(self, frames: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Compute each frame's log-likelihood, with these means in place of the mixture's."""
        return logsumexp(self._log_joint(frames, means), axis=1)

    def statistics(self, frames: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Compute a clip's Baum-Welch statistics.

        For each Gaussian, they are its count of frames, and the sum of their offsets from its mean, in its deviations.
        """
        responsibilities = softmax(self._log_joint(frames, self.means), axis=1)
        counts = responsibilities.sum(axis=0)
        offsets = (responsibilities.T @ frames - counts[:, None] * self.means) / self.deviations
        return counts, offsets

    def gradients(self, frames: np.ndarray) -> np.ndarray:
        """Compute the gradient of the mean frame's log-likelihood, by each mean and each deviation.

        It is in units of their Fisher information.
        """
        responsibilities = softmax(self._log_joint(frames, self.means), axis=1).T / len(frames)
        zeroth = responsibilities.sum(axis=1, keepdims=True)  # the moments of each Gaussian's frames
        first = responsibilities @ frames
        second = responsibilities @ frames**2

        by_means = (first - zeroth * self.means) / self.deviations
        by_deviations = (second - 2 * self.means * first + zeroth * self.means**2) / self.deviations**2 - zeroth
        return np.hstack([by_means, by_deviations / 2**0.5]) / self.shares[:, None] ** 0.5

    def _log_joint(self, frames: np.ndarray, means: np.ndarray) -> np.ndarray:
        """Compute the log probability of each frame and Gaussian together."""
        precisions = self.deviations**-2.0
        constants = np.log(self.shares) - (means**2 * precisions - np.log(precisions / (2 * np.pi))).sum(axis=1) / 2
        return constants + frames @ (means * precisions).T - frames**2 @ precisions.T / 2


class SpeakerModel(Model):
    """A model that starts from a background model of its own training clips."""

    frames = "mfcc"

    gaussians: PositiveInt = 32
    background_iterations: PositiveInt = 20
    centre_clips: bool = Field(False, description="Takes each clip's mean, and with it the microphone, off its frames")

    def load_libraries(self) -> None:
        import sklearn.mixture  # noqa: F401

    def read_frames(self, clip: np.ndarray) -> np.ndarray:
        """Return a clip's frames in float64, centred if `centre_clips` says so."""
        frames = np.asarray(clip).astype(np.float64)
        return frames - frames.mean(axis=0) if self.centre_clips else frames

    def fit_background(self, clips: np.ndarray, context: FitContext) -> tuple[Background, list[float]]:
        """Fit the background on a sample of the frames, so that they are never all in memory.

        Also return the mean frame's negative log-likelihood after each iteration.
        """
        from sklearn.mixture import GaussianMixture

        rng = np.random.default_rng(context.seed)
        frames_per_clip = max(1, _MAX_FRAMES // len(clips))
        sample = np.concatenate([rng.permutation(self.read_frames(clip))[:frames_per_clip].copy() for clip in clips])
        centre = sample.mean(axis=0)
        scale = sample.std(axis=0).clip(min=1e-6)

        mixture = GaussianMixture(
            n_components=max(1, min(self.gaussians, len(sample) // _MIN_FRAMES_PER_GAUSSIAN)),
            covariance_type="diag",
            reg_covar=_MIN_VARIANCE,
            max_iter=self.background_iterations,
            random_state=context.seed,
        )
        with warnings.catch_warnings(action="ignore"):  # a fixed number of iterations is the usual practice
            mixture.fit((sample - centre) / scale)

        background = Background(mixture.weights_, centre + scale * mixture.means_, scale * mixture.covariances_**0.5)
        losses = [np.log(scale).sum() - bound for bound in mixture.lower_bounds_]
        return background, losses


def normalise_length(vectors: np.ndarray) -> np.ndarray:
    """Scale each row to length 1, in float32."""
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)).astype(np.float32)
