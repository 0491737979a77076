"""Novelty detection: whether an input is unlike the clips that a model was trained on, and in what."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import save_arrays
from cry_experiments.options import DEFAULT_FOLDS
from feature_store.recording_statistics import BACKGROUND, DECAY

if TYPE_CHECKING:  # it brings the readers, whose libraries a served model does without
    from cry_experiments.data.corpus import Corpus

_FILE = "novelty.safetensors"
_MAX_ROWS = 600
_MAX_COMPONENTS = 8
_OVERALL_QUANTILE = 0.98
_ONE_FEATURE_QUANTILE = 0.99
_MAX_Z_SCORE = 5
"""Z-scores are clipped to this in the sum over the features, so that a few wild ones don't decide it."""
_CIRCUMSTANCES = ("duration (s)", "sample rate (Hz)", "loudness (dBFS)", "background (dB)", "decay (dB)")


@dataclass(frozen=True)
class NoveltyDetector:
    """The distribution of a model's training features, and how far from it the clips of unseen subjects lay.

    Attributes:
        distribution: It gives a row two distances: over all features, and in the one that deviates most.
        limits: For each of these, the distance beyond which a row is unlike the training data.
        circumstances: The 10th, 50th and 90th percentile of the clips' duration, loudness and so on. A table has none.
    """

    distribution: _Distribution
    limits: np.ndarray
    circumstances: np.ndarray

    @classmethod
    def fit(cls, corpus: Corpus, clips: pd.DataFrame) -> Self:
        """Fit it to a sample of the training clips. The limits come from holding out their subjects in turn."""
        step = 1 + len(clips) // _MAX_ROWS
        clips = clips[::step]
        rows = _as_rows(corpus.features[clips.index])
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a feature may be missing throughout
            overall, in_one_feature = _held_out_distances(rows, clips["split_group"]).T
            distribution = _Distribution.fit(rows)

        limits = [
            np.quantile(overall, _OVERALL_QUANTILE, method="higher"),
            np.quantile(in_one_feature, _ONE_FEATURE_QUANTILE, method="higher"),
        ]
        circumstances = _measure_circumstances(corpus, clips).quantile([0.1, 0.5, 0.9])
        return cls(distribution, np.array(limits), circumstances.to_numpy(float))

    def is_unlike(self, features: np.ndarray) -> np.ndarray:
        """Mark the rows that are beyond either limit."""
        overall, in_one_feature = (self.distribution.distances(_as_rows(features)) > self.limits).T
        return overall | in_one_feature

    def feature_shifts(self, features: np.ndarray, names: list[str]) -> pd.Series:
        """Return how far each feature's median has moved, in standard deviations of training, the largest first."""
        if features.ndim == 1:
            names = [f"{name}_mean" for name in names] + [f"{name}_deviation" for name in names]
        shifts = pd.Series(np.median(self.distribution.z_scores(_as_rows(features)), axis=0), names)
        return shifts.sort_values(key=abs, ascending=False)

    def shifted_circumstances(self, corpus: Corpus, clips: pd.DataFrame) -> pd.DataFrame:
        """Return the median in `training` and `here` of each circumstance that lies outside its usual range."""
        if not self.circumstances.size or corpus.kind == "table":
            return pd.DataFrame(columns=["training", "here"])
        here = _measure_circumstances(corpus, clips).median()
        low, median, high = self.circumstances
        return pd.DataFrame({"training": median, "here": here})[(here < low) | (here > high)]

    def save(self, folder: Path) -> None:
        arrays = vars(self.distribution) | {"limits": self.limits, "circumstances": self.circumstances}
        save_arrays(arrays, folder / _FILE)

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Read it from a model's folder, or return None if the model has none."""
        if not (folder / _FILE).exists():
            return None
        arrays = load_file(folder / _FILE)
        limits = arrays.pop("limits")
        circumstances = arrays.pop("circumstances")
        return cls(_Distribution(**arrays), limits, circumstances)


@dataclass(frozen=True)
class _Distribution:
    """The distribution of rows of features. An always positive one is taken by its logarithm, so that other units show.

    Attributes:
        floor: For a feature that is taken by its logarithm, a value far below those in training. Otherwise 0.
        mean, deviation: Those of each feature, after any logarithm.
        components: The first principal components, as columns. Subjects differ so much along them that they would hide
            a shift.
    """

    floor: np.ndarray
    mean: np.ndarray
    deviation: np.ndarray
    components: np.ndarray

    @classmethod
    def fit(cls, rows: np.ndarray) -> Self:
        n_rows, n_features = rows.shape
        floor = np.nan_to_num(np.nanmin(rows, axis=0)).clip(min=0) / 100
        values = _log_if_positive(rows, floor)
        varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
        deviation = np.where(varies, np.nanstd(values, axis=0), np.nan)
        distribution = cls(floor, np.nanmean(values, axis=0), deviation, np.empty((n_features, 0), np.float32))

        n_components = min(_MAX_COMPONENTS, n_features // 50, n_rows // 10)
        if n_components == 0:
            return distribution
        clipped = distribution.z_scores(rows).clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
        _, gram_eigenvectors = np.linalg.eigh(clipped @ clipped.T)
        components, _ = np.linalg.qr(clipped.T @ gram_eigenvectors[:, -n_components:])
        return replace(distribution, components=components)

    def z_scores(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num((_log_if_positive(rows, self.floor) - self.mean) / self.deviation)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Return two for each row: its squared reconstruction error by the components, and its largest z-score."""
        distances = np.empty((len(rows), 2))
        for block in block_slices(len(rows)):
            z_scores = self.z_scores(rows[block])
            clipped = z_scores.clip(-_MAX_Z_SCORE, _MAX_Z_SCORE)
            distances[block, 0] = (clipped**2).sum(axis=1) - ((clipped @ self.components) ** 2).sum(axis=1)
            distances[block, 1] = np.abs(z_scores).max(axis=1)
        return distances


def _held_out_distances(rows: np.ndarray, groups: pd.Series) -> np.ndarray:
    """Return each row's distances from the other folds. With a single group they are infinite, so no limit is set."""
    folds = pd.factorize(groups, sort=True)[0] % DEFAULT_FOLDS
    if not folds.any():
        return np.full((1, 2), np.inf)
    by_fold = [_Distribution.fit(rows[folds != fold]).distances(rows[folds == fold]) for fold in set(folds)]
    return np.concatenate(by_fold)


def _as_rows(features: np.ndarray) -> np.ndarray:
    """Return a row for each clip. Frames are summed up by their mean and deviation."""
    if features.ndim == 2:
        return features
    return np.array([np.r_[frames.mean(axis=0), frames.std(axis=0)] for frames in map(np.asarray, features)])


def _log_if_positive(rows: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(rows, floor), out=np.array(rows, np.float32), where=floor > 0)


def _measure_circumstances(corpus: Corpus, clips: pd.DataFrame) -> pd.DataFrame:
    if corpus.kind == "table":
        return pd.DataFrame(np.empty((len(clips), 0)))
    statistics = corpus.statistics[clips.index]
    background = statistics[:, BACKGROUND].mean(axis=1)
    decay = statistics[:, DECAY].mean(axis=1)
    values = np.column_stack([clips[["seconds", "source_rate", "loudness"]], background, decay])
    return pd.DataFrame(values, columns=_CIRCUMSTANCES)
