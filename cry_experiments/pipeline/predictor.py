"""What has been learnt from rows of features: their preprocessing, a model's weights, and its calibration."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from safetensors.numpy import load_file

from cry_experiments.data.rows import FeatureRows, block_slices
from cry_experiments.evaluation.task import Classification, Task
from cry_experiments.models.base import Model, Weights, save_arrays
from cry_experiments.pipeline.preprocessing import Preprocessing, Preprocessor, preprocessing_of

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
        preprocessor = preprocessing_of(model)(**load_file(folder / "preprocessor.safetensors"))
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
