"""What has been learnt from rows of features: their preprocessing, a model's weights, and its calibration."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import FeatureRows, Rows, block_slices
from cry_experiments.evaluation.task import Classification, Task
from cry_experiments.models.base import Model, Weights, save_arrays
from cry_experiments.selection import select_features

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Predictor:
    model: Model
    preprocessor: Preprocessing
    weights: Weights
    task: Task
    temperature: float = 1.0

    def answers(self, features: FeatureRows, rows: np.ndarray) -> pd.DataFrame:
        """Gives the task's answer for each of these rows."""
        pieces = (self.preprocessor(features[rows[block]]) for block in block_slices(len(rows), _ROWS_AT_ONCE))
        outputs = [self.model.logits(self.weights, piece) for piece in pieces] or [
            np.empty((0, len(self.task.classes) or 1))
        ]
        return self.task.answers(np.concatenate(outputs).astype(np.float64) / self.temperature)

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return self.answers(features, np.arange(len(features)))[list(self.task.columns)].to_numpy()

    def at_threshold(self, positive: str, threshold: float) -> Self:
        return replace(self, task=Classification(self.task.classes, positive, threshold))

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        save_arrays(vars(self.preprocessor), folder / "preprocessor.safetensors")
        self.model.save_weights(self.weights, folder)

    @classmethod
    def load(cls, folder: Path, model: Model, task: Task, temperature: float = 1) -> Self:
        preprocessor = preprocessor_class_for(model)(**load_file(folder / "preprocessor.safetensors"))
        return cls(model, preprocessor, model.load_weights(folder), task, temperature)

    @property
    def columns(self) -> np.ndarray | None:
        """The features that reach the model, unless it takes frames."""
        return self.preprocessor.columns if isinstance(self.preprocessor, Preprocessor) else None

    def importances(self, features: np.ndarray) -> np.ndarray | None:
        """Each input feature's share of the influence on these rows' scores."""
        if self.columns is None:
            return None
        of_kept = self.model.importances(self.weights, self.preprocessor(features))
        if of_kept is None or not of_kept.any():
            return None
        shares = np.zeros(features.shape[1])
        shares[self.columns] = of_kept / of_kept.sum()
        return shares


@dataclass(frozen=True)
class Preprocessor:
    columns: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit_transform_in_place(cls, model: Model, rows: Rows, context: FitContext) -> tuple[Self, np.ndarray]:
        """The preprocessor and the preprocessed features, which take the place of `rows.features` in memory."""
        width = rows.features.shape[1]
        mean, deviation = _moments(rows.features)
        if model.scale != "none":
            shrink = width**0.5 if model.scale == "unit" else 1
            everything = cls(np.arange(width), mean, mean, deviation * shrink, np.array(model.clip / shrink or np.inf))
        else:
            everything = cls(np.arange(width), mean, np.zeros_like(mean), np.ones_like(mean), np.array(np.inf))
        scaled = everything.transform_in_place(rows.features)
        kept = select_features(replace(rows, features=scaled), model, context)
        chosen = cls(kept, mean[kept], everything.centre[kept], everything.spread[kept], everything.limit)
        return chosen, chosen._selected(scaled)

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return self.transform_in_place(features.astype(np.float32))

    def transform_in_place(self, features: np.ndarray) -> np.ndarray:
        values = self._selected(features)
        for block in block_slices(len(values)):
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
    def fit_transform_in_place(cls, model: Model, rows: Rows, context: FitContext) -> tuple[Self, np.ndarray]:
        return cls(), rows.features

    def __call__(self, features: np.ndarray) -> np.ndarray:
        return features

    transform_in_place = __call__


Preprocessing = Preprocessor | Unprocessed


def preprocessor_class_for(model: Model) -> type[Preprocessing]:
    return Unprocessed if model.frames else Preprocessor


def _moments(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Mean and deviation of the known values, summed in float64. A constant column gets the deviation 1."""
    origin = np.nan_to_num(features[0]).astype(np.float64)  # sums about a typical value lose no digits
    sums, squares, missing = np.zeros((3, features.shape[1]))
    for block in block_slices(len(features)):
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
