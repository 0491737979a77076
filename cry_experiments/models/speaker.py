"""The models of speaker recognition, which take frames.

All three start from a universal background model: a mixture of Gaussians over the frames of all training clips.
"""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from pydantic import Field, PositiveFloat, PositiveInt
from scipy.special import logsumexp, softmax

from cry_experiments.common.progress import FitContext, ProgressEvent, ignore_progress
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import BOTH_TASKS, Model, Range, TrainingData, Weights
from cry_experiments.models.classic.kernel_ridge import KernelRidge
from cry_experiments.models.classic.linear_svc import LinearSvc

_MAX_FRAMES = 30_000
_MIN_FRAMES_PER_GAUSSIAN = 10
_MIN_VARIANCE = 0.01
"""As a share of all frames' variance. Runs of identical frames would otherwise get a Gaussian of no width."""
_BLOCK_CLIPS = 256


class Background(NamedTuple):
    """A fitted mixture of diagonal Gaussians. Each array has a row for each Gaussian."""

    shares: np.ndarray
    """The mixture's weights."""
    means: np.ndarray
    deviations: np.ndarray

    @classmethod
    def from_weights(cls, weights: Weights) -> Self:
        """Take the mixture from among a model's weights."""
        return cls(weights["shares"], weights["means"], weights["deviations"])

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


class GmmUbm(SpeakerModel):
    """GMM-UBM (Reynolds et al., 2000): each class is the background model with its means adapted by MAP."""

    name: ClassVar[str] = "gmm_ubm"
    search_space: ClassVar = {
        "gaussians": Range(low=8, high=256, log=True),
        "relevance": Range(low=1, high=256, log=True),
        "centre_clips": [False, True],
    }

    gaussians: PositiveInt = 64
    relevance: float = Field(16, gt=0, description="So many frames move a mean half of the way")

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        background, losses = self.fit_background(data.train.resampled().features, context)
        for iteration, loss in enumerate(losses, start=1):
            context.observer(ProgressEvent(iteration, len(losses), {"train_loss": loss}))

        counts = np.zeros((len(data.train.classes), len(background.shares)))
        offsets = np.zeros((len(counts), *background.means.shape))
        for clip, label, weight in zip(data.train.features, data.train.labels, data.sample_weight, strict=True):
            clip_counts, clip_offsets = background.statistics(self.read_frames(clip))
            counts[label] += weight * clip_counts
            offsets[label] += weight * clip_offsets
        adapted = background.means + background.deviations * offsets / (counts[:, :, None] + self.relevance)
        return background._asdict() | {"class_means": adapted}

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


class FisherVector(SpeakerModel):
    """Kernel ridge regression on Fisher vectors (Perronnin et al., 2010): how a clip would move the background."""

    name: ClassVar[str] = "fisher_vector"
    tasks = BOTH_TASKS
    search_space: ClassVar = {"gaussians": Range(low=8, high=128, log=True), "centre_clips": [False, True]}

    centre_clips: bool = True

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        background, _ = self.fit_background(data.train.resampled().features, context)
        rows = replace(data.train, features=self._encode(background, data.train.features))
        ridge_weights = KernelRidge().fit(TrainingData(rows, None, data.class_weights), context)
        return background._asdict() | ridge_weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return KernelRidge().logits(weights, self._encode(Background.from_weights(weights), features))

    def _encode(self, background: Background, clips: np.ndarray) -> np.ndarray:
        vectors = np.empty((len(clips), 2 * background.means.size), np.float32)
        for row, clip in enumerate(clips):
            gradients = background.gradients(self.read_frames(clip)).reshape(1, -1)
            # The signed square root keeps a few loud or long sounds from ruling a clip's vector.
            vectors[row] = _normalise_length(np.sign(gradients) * np.abs(gradients) ** 0.5)
        return vectors


class IVector(SpeakerModel):
    """A linear support vector machine on i-vectors (Dehak et al., 2011) that are centred and normalised in length.

    A clip moves the background's means in a subspace. `matrix` spans that, and is Gaussians × features × rank.
    `counts` and `offsets` are the statistics of `Background`, for each clip.
    """

    name: ClassVar[str] = "ivector"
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
        data = data.resampled()
        background, _ = self.fit_background(data.train.features, context)
        counts, offsets = self._statistics(background, data.train.features)

        matrix = 0.1 * np.random.default_rng(context.seed).normal(size=(*background.means.shape, self.rank))
        for iteration in range(1, self.iterations + 1):
            matrix, likelihood = em_step(matrix, counts, offsets)
            context.observer(ProgressEvent(iteration, self.iterations, {"train_loss": -likelihood / counts.sum()}))

        vectors = _extract_ivectors(matrix, counts, offsets)
        centre = vectors.mean(axis=0)
        rows = replace(data.train, features=_normalise_length(vectors - centre))
        unobserved = replace(context, observer=ignore_progress)
        svm_weights = LinearSvc(C=self.C).fit(TrainingData(rows, None, data.class_weights), unobserved)
        return background._asdict() | {"matrix": matrix, "centre": centre} | svm_weights

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        counts, offsets = self._statistics(Background.from_weights(weights), features)
        vectors = _extract_ivectors(weights["matrix"], counts, offsets)
        return LinearSvc().logits(weights, _normalise_length(vectors - weights["centre"]))

    def _statistics(self, background: Background, clips: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        by_clip = [background.statistics(self.read_frames(clip)) for clip in clips]
        return np.stack([counts for counts, _ in by_clip]), np.stack([offsets for _, offsets in by_clip])


MODELS = (GmmUbm, FisherVector, IVector)


def _normalise_length(vectors: np.ndarray) -> np.ndarray:
    return (vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12)).astype(np.float32)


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
