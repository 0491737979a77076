"""Imputing, scaling and selection, learnt from training rows alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows, in_blocks
from cry_experiments.models.base import Model
from cry_experiments.selection import select_features


@dataclass(frozen=True)
class Preprocessor:
    columns: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit_overwriting(cls, model: Model, rows: Rows, context: FitContext) -> tuple[Self, np.ndarray]:
        """The preprocessor and the preprocessed features, which take the place of `rows.features` in memory."""
        width = rows.features.shape[1]
        mean, deviation = _moments(rows.features)
        if model.scale != "none":
            shrink = width**0.5 if model.scale == "unit" else 1
            everything = cls(np.arange(width), mean, mean, deviation * shrink, np.array(model.clip / shrink or np.inf))
        else:
            everything = cls(np.arange(width), mean, np.zeros_like(mean), np.ones_like(mean), np.array(np.inf))
        scaled = everything.overwriting(rows.features)
        kept = select_features(replace(rows, features=scaled), model, context)
        chosen = cls(kept, mean[kept], everything.centre[kept], everything.spread[kept], everything.limit)
        return chosen, chosen._selected(scaled)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.overwriting(features.astype(np.float32))

    def overwriting(self, features: np.ndarray) -> np.ndarray:
        values = self._selected(features)
        for block in in_blocks(len(values)):
            piece = values[block]
            np.copyto(piece, self.fill, where=np.isnan(piece))
            piece -= self.centre
            piece /= self.spread
            piece.clip(-float(self.limit), float(self.limit), out=piece)
        return values

    def _selected(self, features: np.ndarray) -> np.ndarray:
        return features if len(self.columns) == features.shape[1] else features.take(self.columns, axis=1)


@dataclass(frozen=True)
class Unprocessed:
    """Frames reach their model as they are stored."""

    @classmethod
    def fit_overwriting(cls, model: Model, rows: Rows, context: FitContext) -> tuple[Self, np.ndarray]:
        return cls(), rows.features

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features

    overwriting = __call__


Preprocessing = Preprocessor | Unprocessed


def preprocessing_of(model: Model) -> type[Preprocessing]:
    return Unprocessed if model.frames else Preprocessor


def _moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation of the known values, summed in float64. A constant column gets the deviation 1."""
    origin = np.nan_to_num(features[0]).astype(np.float64)  # sums about a typical value lose no digits
    sums, squares, missing = np.zeros((3, features.shape[1]))
    for block in in_blocks(len(features)):
        piece = features[block] - origin
        if (unknown := np.isnan(features[block])).any():
            piece[unknown] = 0
            missing += unknown.sum(axis=0)
        sums += piece.sum(axis=0)
        squares += np.einsum("ij,ij->j", piece, piece)
    known = np.maximum(len(features) - missing, 1)
    variance = squares / known - (sums / known) ** 2
    deviation = np.sqrt(np.where(variance > 1e-12 * squares / known, variance, 1))
    return (origin + sums / known).astype(np.float32), deviation.astype(np.float32).clip(min=1e-30)
