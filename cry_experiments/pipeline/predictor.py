"""The `Predictor`, from a row of features to an answer, and the preprocessing that is its first step."""

from __future__ import annotations

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file
from scipy.special import expit, logit

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import FeatureRows, Rows, block_slices
from cry_experiments.evaluation.calibration import apply_temperature
from cry_experiments.evaluation.predictions import SUBJECT_TEMPERATURE, SUBJECT_THRESHOLD
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, Classification, Task
from cry_experiments.models.base import Model, Weights, save_arrays
from cry_experiments.selection import select_features

_BATCH_SIZE = 512
_PREPROCESSOR_FILE = "preprocessor.safetensors"


@dataclass(frozen=True)
class Predictor:
    """All that one fit has learnt from its training rows: the counterpart of a fitted scikit-learn pipeline.

    Each fold has one, and the final one goes into the stored `Pipeline`. It knows nothing of audio.

    Attributes:
        model: The kind of model and its settings. It holds no state.
        preprocessor: The fitted imputing, scaling and selection of features.
        weights: What `model.fit` returned.
        task: Turns the model's outputs into a label and, for classes, probabilities.
        temperature: The outputs are divided by it, which calibrates the probabilities.
        subject_task, subject_temperature: The same two for a subject's pooled clips, if the label belongs to the
            subject. They are set on out-of-fold subjects, as the other two are on clips.
    """

    model: Model
    preprocessor: Preprocessing
    weights: Weights
    task: Task
    temperature: float = 1.0
    subject_task: Task | None = None
    subject_temperature: float = 1.0

    def answers(self, features: FeatureRows, rows: np.ndarray) -> pd.DataFrame:
        """Return the task's answer for each row of the features whose position is in `rows`."""
        outputs = []
        for block in block_slices(len(rows), _BATCH_SIZE):
            batch = self.preprocessor.transform(features[rows[block]])
            outputs.append(self.model.logits(self.weights, batch))
        if not outputs:
            outputs.append(np.empty((0, len(self.task.classes) or 1)))
        return self.task.answers(np.concatenate(outputs).astype(np.float64) / self.temperature)

    def pool_subjects(self, answers: pd.DataFrame, subjects: pd.Series) -> pd.DataFrame:
        """Return an answer for each subject, from the `answers` to its clips."""
        task = self.subject_task
        if not (isinstance(task, Classification) and isinstance(self.task, Classification)):
            # How often single clips were right says nothing of subjects.
            return self.task.pooled(answers, subjects).drop(columns=HOW_OFTEN_RIGHT, errors="ignore")

        # A run scores the mean of the probabilities before calibration, so that is the mean to take.
        pooled = task.pooled(apply_temperature(answers, 1 / self.temperature), subjects)
        task = replace(task, positive=self.task.positive, prevalence=self.task.prevalence)
        calibrated = apply_temperature(pooled[task.columns], self.subject_temperature)
        return pooled.assign(**task.decide(calibrated, task.threshold))

    @property
    def recorded(self) -> dict[str, Any]:
        """The constant columns of a table of its predictions, whose probabilities are before calibration."""
        columns = self.task.recorded
        if "threshold" in columns:
            columns["threshold"] = expit(self.temperature * logit(columns["threshold"]))
        if isinstance(self.subject_task, Classification):
            columns[SUBJECT_TEMPERATURE] = self.subject_temperature
            if self.subject_task.threshold is not None:
                columns[SUBJECT_THRESHOLD] = self.subject_task.threshold
        return columns

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        """Return each class's probability for every row, as scikit-learn's `predict_proba` does."""
        return self.answers(features, np.arange(len(features)))[list(self.task.columns)].to_numpy()

    def at_threshold(self, positive: str, threshold: float) -> Self:
        """Return the predictor that answers the positive class from this probability on."""
        return replace(self, task=Classification(self.task.classes, positive, threshold))

    @property
    def columns(self) -> np.ndarray | None:
        """The positions of the features that reach the model, or None if it takes frames."""
        return self.preprocessor.columns if isinstance(self.preprocessor, Preprocessor) else None

    def importances(self, features: np.ndarray) -> np.ndarray | None:
        """Return each feature's share of the influence on these rows' outputs, or None if the model can't say."""
        if self.columns is None:
            return None
        importances = self.model.importances(self.weights, self.preprocessor.transform(features))
        if importances is None or not importances.any():
            return None
        shares = np.zeros(features.shape[1])
        shares[self.columns] = importances / importances.sum()
        return shares

    def save(self, folder: Path) -> None:
        """Write the preprocessor and the weights. The caller stores the model's settings, task and temperature."""
        folder.mkdir(parents=True, exist_ok=True)
        save_arrays(vars(self.preprocessor), folder / _PREPROCESSOR_FILE)
        self.model.save_weights(self.weights, folder)

    @classmethod
    def load(cls, folder: Path, model: Model, task: Task, temperature: float = 1) -> Self:
        """Read what `save` wrote."""
        preprocessor = preprocessor_class_for(model)(**load_file(folder / _PREPROCESSOR_FILE))
        return cls(model, preprocessor, model.load_weights(folder), task, temperature)


@dataclass(frozen=True)
class Preprocessor:
    """Selection, imputing, scaling and clipping, learnt from training rows alone.

    Attributes:
        columns: The positions of the selected features. The next three have a value for each.
        fill: The training mean, which takes the place of a missing value.
        centre, spread: What is subtracted, and what the rest is divided by.
        limit: The size to which scaled values are clipped.
    """

    columns: np.ndarray
    fill: np.ndarray
    centre: np.ndarray
    spread: np.ndarray
    limit: np.ndarray

    @classmethod
    def fit_transform_in_place(cls, model: Model, rows: Rows, context: FitContext) -> tuple[Self, np.ndarray]:
        """Return the fitted preprocessor and the transformed features. To save memory, it overwrites the rows."""
        n_features = rows.features.shape[1]
        mean, deviation = _mean_and_deviation(rows.features, rows.weights)
        if model.scale == "none":
            centre = np.zeros_like(mean)
            spread = np.ones_like(mean)
            limit = np.inf
        else:
            shrink = n_features**0.5 if model.scale == "unit" else 1
            centre = mean
            spread = deviation * shrink
            limit = model.clip / shrink if model.clip else np.inf

        # The selector is given all features, scaled.
        scaled = cls(np.arange(n_features), mean, centre, spread, np.array(limit)).transform_in_place(rows.features)
        kept = select_features(replace(rows, features=scaled), model, context)
        preprocessor = cls(kept, mean[kept], centre[kept], spread[kept], np.array(limit))
        return preprocessor, preprocessor._select(scaled)

    def transform(self, features: np.ndarray) -> np.ndarray:
        """Return the selected features, imputed, scaled and clipped, as float32."""
        return self.transform_in_place(features.astype(np.float32))

    def transform_in_place(self, features: np.ndarray) -> np.ndarray:
        """Do what `transform` does, but overwrite the features if all of them are selected."""
        selected = self._select(features)
        for block in block_slices(len(selected)):
            values = selected[block]
            np.copyto(values, self.fill, where=np.isnan(values))
            values -= self.centre
            values /= self.spread
            values.clip(-float(self.limit), float(self.limit), out=values)
        return selected

    def _select(self, features: np.ndarray) -> np.ndarray:
        if len(self.columns) == features.shape[1]:
            return features
        return features.take(self.columns, axis=1)


@dataclass(frozen=True)
class Passthrough:
    """The preprocessing of a model of frames, which reach it as they are stored."""

    @classmethod
    def fit_transform_in_place(cls, model: Model, rows: Rows, context: FitContext) -> tuple[Self, np.ndarray]:
        return cls(), rows.features

    def transform(self, features: np.ndarray) -> np.ndarray:
        return features

    def transform_in_place(self, features: np.ndarray) -> np.ndarray:
        return features


Preprocessing = Preprocessor | Passthrough


def preprocessor_class_for(model: Model) -> type[Preprocessing]:
    """Return the kind of preprocessing that a model takes."""
    return Passthrough if model.frames else Preprocessor


def _mean_and_deviation(features: np.ndarray, weights: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's, over its known values and summed in float64. A constant column gets the deviation 1."""
    origin = np.nan_to_num(features[0]).astype(np.float64)  # sums about a typical value lose no digits
    sums, squares, n_missing = np.zeros((3, features.shape[1]))
    for block in block_slices(len(features)):
        values = features[block] - origin
        is_missing = np.isnan(features[block])
        if is_missing.any():
            values[is_missing] = 0
            n_missing += is_missing.sum(axis=0) if weights is None else weights[block] @ is_missing
        weighted = values if weights is None else weights[block, None] * values
        sums += weighted.sum(axis=0)
        squares += np.einsum("ij,ij->j", weighted, values)

    total = len(features) if weights is None else weights.sum()
    n_known = np.maximum(total - n_missing, 1e-6)
    variance = squares / n_known - (sums / n_known) ** 2
    deviation = np.sqrt(np.where(variance > 1e-12 * squares / n_known, variance, 1))
    return (origin + sums / n_known).astype(np.float32), deviation.astype(np.float32).clip(min=1e-30)
