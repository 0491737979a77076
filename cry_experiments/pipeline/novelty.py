"""Tells whether an input is unlike the clips that a model was trained on, and in what."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from cry_experiments.config import DEFAULT_FOLDS
from cry_experiments.data.rows import block_slices
from cry_experiments.models.base import save_arrays
from feature_store.recording_statistics import BACKGROUND, DECAY

if TYPE_CHECKING:  # it brings the readers, whose libraries a served model does without
    from cry_experiments.data.corpus import Corpus

_FILE = "novelty.safetensors"
_MOST_ROWS, _MOST_COMPONENTS = 600, 8
_QUANTILES = (0.98, 0.99)
"""For the two distances."""
_LARGEST_DEVIATION = 5
"""In the sum over the features, so that a few wild ones don't decide it."""
_CIRCUMSTANCES = ("duration (s)", "sample rate (Hz)", "loudness (dBFS)", "background (dB)", "decay (dB)")


@dataclass(frozen=True)
class _Distribution:
    """That of some rows of features. An always positive feature is taken by its logarithm, so that other units show."""

    floor: np.ndarray
    """For a feature that is taken by its logarithm, a value far below those in training. Otherwise 0."""
    mean: np.ndarray
    deviation: np.ndarray
    components: np.ndarray
    """The first principal components, as columns. Subjects differ so much along them that they would hide a shift."""

    @classmethod
    def fit(cls, rows: np.ndarray) -> Self:
        floor = np.nan_to_num(np.nanmin(rows, axis=0)).clip(min=0) / 100
        values = _logarithms(rows, floor)
        varies = np.nanmax(values, axis=0) > np.nanmin(values, axis=0)
        deviation = np.where(varies, np.nanstd(values, axis=0), np.nan)
        distribution = cls(floor, np.nanmean(values, axis=0), deviation, np.empty((rows.shape[1], 0), np.float32))
        if not (count := min(_MOST_COMPONENTS, rows.shape[1] // 50, len(rows) // 10)):
            return distribution
        standard = distribution.standardised(rows).clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)
        _, of_rows = np.linalg.eigh(standard @ standard.T)
        components, _ = np.linalg.qr(standard.T @ of_rows[:, -count:])
        return replace(distribution, components=components)

    def standardised(self, rows: np.ndarray) -> np.ndarray:
        return np.nan_to_num((_logarithms(rows, self.floor) - self.mean) / self.deviation)

    def distances(self, rows: np.ndarray) -> np.ndarray:
        """Gives two for each row: what the components leave of its squared deviations, and its largest deviation."""
        distances = np.empty((len(rows), 2))
        for block in block_slices(len(rows)):
            standard = self.standardised(rows[block])
            clipped = standard.clip(-_LARGEST_DEVIATION, _LARGEST_DEVIATION)
            distances[block, 0] = (clipped**2).sum(axis=1) - ((clipped @ self.components) ** 2).sum(axis=1)
            distances[block, 1] = np.abs(standard).max(axis=1)
        return distances


@dataclass(frozen=True)
class NoveltyDetector:
    """The distribution of a model's training features, and how far from it the clips of unseen subjects lay."""

    distribution: _Distribution
    limits: np.ndarray
    """For each of the two distances."""
    circumstances: np.ndarray
    """The 10th, 50th and 90th percentile of each. A table has none."""

    @classmethod
    def fit(cls, corpus: Corpus, clips: pd.DataFrame) -> Self:
        """Takes the training clips. The limits come from holding out their subjects in turn."""
        clips = clips[:: 1 + len(clips) // _MOST_ROWS]
        rows = _as_rows(corpus.features[clips.index])
        folds = pd.factorize(clips["split_group"], sort=True)[0] % DEFAULT_FOLDS
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # a feature may be missing throughout
            held_out = [
                _Distribution.fit(rows[folds != fold]).distances(rows[folds == fold])
                for fold in set(folds)
                if folds.any()
            ]
            distribution = _Distribution.fit(rows)
        distances = np.concatenate(held_out or [np.full((1, 2), np.inf)]).T
        limits = [np.quantile(each, level, method="higher") for each, level in zip(distances, _QUANTILES, strict=True)]
        return cls(
            distribution, np.array(limits), _circumstances(corpus, clips).quantile([0.1, 0.5, 0.9]).to_numpy(float)
        )

    def is_unlike(self, features: np.ndarray) -> np.ndarray:
        overall, in_one_feature = (self.distribution.distances(_as_rows(features)) > self.limits).T
        return overall | in_one_feature

    def feature_shifts(self, features: np.ndarray, names: list[str]) -> pd.Series:
        """Gives how far each feature's median has moved, in standard deviations of training. The largest is first."""
        if features.ndim == 1:
            names = [f"{name}_{statistic}" for statistic in ("mean", "deviation") for name in names]
        shifts = pd.Series(np.median(self.distribution.standardised(_as_rows(features)), axis=0), names)
        return shifts.sort_values(key=abs, ascending=False)

    def shifted_circumstances(self, corpus: Corpus, clips: pd.DataFrame) -> pd.DataFrame:
        """Gives the median in `training` and `here` of each circumstance that lies outside its usual range."""
        if not self.circumstances.size or corpus.kind == "table":
            return pd.DataFrame(columns=["training", "here"])
        here = _circumstances(corpus, clips).median()
        low, median, high = self.circumstances
        return pd.DataFrame({"training": median, "here": here})[(here < low) | (here > high)]

    def save(self, folder: Path) -> None:
        save_arrays(
            vars(self.distribution) | {"limits": self.limits, "circumstances": self.circumstances}, folder / _FILE
        )

    @classmethod
    def load(cls, folder: Path) -> Self | None:
        """Gives None for a model that has none."""
        if not (folder / _FILE).exists():
            return None
        arrays = load_file(folder / _FILE)
        limits, circumstances = arrays.pop("limits"), arrays.pop("circumstances")
        return cls(_Distribution(**arrays), limits, circumstances)


def _as_rows(features: np.ndarray) -> np.ndarray:
    """Sums up frames by their mean and deviation."""
    if features.ndim == 2:
        return features
    return np.array([np.r_[frames.mean(axis=0), frames.std(axis=0)] for frames in map(np.asarray, features)])


def _logarithms(rows: np.ndarray, floor: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(rows, floor), out=np.array(rows, np.float32), where=floor > 0)


def _circumstances(corpus: Corpus, clips: pd.DataFrame) -> pd.DataFrame:
    if corpus.kind == "table":
        return pd.DataFrame(np.empty((len(clips), 0)))
    statistics = corpus.statistics[clips.index]
    background, decay = statistics[:, BACKGROUND].mean(axis=1), statistics[:, DECAY].mean(axis=1)
    values = np.column_stack([clips[["seconds", "source_rate", "loudness"]], background, decay])
    return pd.DataFrame(values, columns=_CIRCUMSTANCES)
