"""The fitted predictor. The same class is scored, stored and served."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from cry_experiments.models import Model, Weights
from cry_experiments.pipeline.preprocessing import Preprocessing, Preprocessor
from cry_experiments.rows import FeatureRows, in_blocks

_ROWS_AT_ONCE = 512


@dataclass(frozen=True)
class Predictor:
    model: Model
    preprocessor: Preprocessing
    weights: Weights
    classes: tuple[str, ...]
    temperature: float = 1.0

    def probabilities(self, features: np.ndarray) -> np.ndarray:
        return self.probabilities_at(features, np.arange(len(features)))

    def probabilities_at(self, features: FeatureRows, rows: np.ndarray) -> np.ndarray:
        pieces = (self.preprocessor(features[rows[block]]) for block in in_blocks(len(rows), _ROWS_AT_ONCE))
        logits = np.concatenate([self.model.logits(self.weights, piece) for piece in pieces])
        return softmax(logits.astype(np.float64) / self.temperature, axis=1)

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
