"""Imputing, scaling and selection, learnt from training rows alone."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from cry_experiments.corpus.rows import Job, Rows
from cry_experiments.models import Model
from cry_experiments.selection import load_selector

_COLUMNS_AT_ONCE = 256


@dataclass(frozen=True)
class Preprocessor:
    columns: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit_transform(cls, model: Model, rows: Rows, job: Job) -> tuple[Self, Rows]:
        width = rows.features.shape[1]
        mean, deviation = _moments(rows.features)
        if model.scale == "standard":
            everything = cls(np.arange(width), mean, mean, deviation, np.array(model.clip or np.inf))
        else:
            everything = cls(np.arange(width), mean, np.zeros_like(mean), np.ones_like(mean), np.array(np.inf))
        scaled = replace(rows, features=everything(rows.features))
        kept = load_selector(model.select)(scaled, model.keep, job)
        if len(kept) == width:
            return everything, scaled
        chosen = cls(kept, mean[kept], everything.centre[kept], everything.spread[kept], everything.limit)
        return chosen, replace(rows, features=scaled.features.take(kept, axis=1))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        values = features.take(self.columns, axis=1).astype(np.float32, copy=False)
        np.copyto(values, self.fill, where=np.isnan(values))
        values -= self.centre
        values /= self.spread
        return values.clip(-float(self.limit), float(self.limit), out=values)


def _moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation of the known values. A constant column gets the deviation 1."""
    mean, deviation = np.empty((2, features.shape[1]), np.float32)
    for first in range(0, features.shape[1], _COLUMNS_AT_ONCE):
        columns = slice(first, first + _COLUMNS_AT_ONCE)
        block = features[:, columns].astype(np.float64)  # ComParE values reach 1e10
        unknown = np.isnan(block)
        known = np.maximum(len(block) - unknown.sum(axis=0), 1)
        block[unknown] = 0
        centre = block.sum(axis=0) / known
        block -= centre
        block[unknown] = 0
        mean[columns], deviation[columns] = centre, np.sqrt(np.einsum("ij,ij->j", block, block) / known)
    deviation[deviation <= 1e-12 * np.abs(mean)] = 1
    return mean, deviation
