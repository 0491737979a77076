"""One class against the rest: its threshold, sensitivity, specificity and predictive values."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import ClassificationScores
from feature_store.errors import InputError


@dataclass(frozen=True)
class OperatingPoint:
    """The sensitivity or the specificity that a threshold is to reach."""

    positive: str
    sensitivity: float | None
    specificity: float | None

    @classmethod
    def of(cls, config: Config) -> Self | None:
        asked = config.positive and (config.sensitivity or config.specificity)
        return cls(str(config.positive), config.sensitivity, config.specificity) if asked else None

    def threshold(self, predictions: pd.DataFrame) -> float:
        """Gives the probability from which the positive class is answered, from predictions on unseen subjects."""
        given, positive = predictions[f"p_{self.positive}"], predictions["label"] == self.positive
        own = given[positive if self.sensitivity else ~positive]
        if own.empty:
            raise InputError(f"There are too few subjects with and without '{self.positive}' to set a threshold.")
        if self.sensitivity:
            return float(own.quantile(1 - self.sensitivity, "lower"))
        return float(np.nextafter(own.quantile(self.specificity, "higher"), 2))


@dataclass(frozen=True)
class ScreeningScores:
    scores: ClassificationScores
    positive: str
    given_prevalence: float | None = None

    @property
    def is_positive(self) -> pd.Series:
        return self.scores.predictions["label"] == self.positive

    @property
    def prevalence(self) -> float:
        """The user's, or else that of these clips."""
        return self.given_prevalence or float(self.is_positive.mean())

    @property
    def sensitivity(self) -> Estimate:
        return self.scores.recall(self.positive)

    @property
    def specificity(self) -> Estimate:
        return self.scores.share(~self.is_positive, self.scores.predictions["predicted"] != self.positive)

    @property
    def positive_predictive_value(self) -> Estimate:
        return _predictive_value(self.sensitivity, self.specificity, self.prevalence)

    @property
    def negative_predictive_value(self) -> Estimate:
        return _predictive_value(self.specificity, self.sensitivity, 1 - self.prevalence)

    def estimates(self) -> dict[str, Estimate]:
        """Gives them under the names of their metrics."""
        return {
            "sensitivity": self.sensitivity,
            "specificity": self.specificity,
            "ppv": self.positive_predictive_value,
            "npv": self.negative_predictive_value,
        }


def _predictive_value(found: Estimate, cleared: Estimate, prior: float) -> Estimate:
    """Bayes' rule. Each end takes the same end of both intervals, which errs on the wide side."""
    right, wrong = prior * np.array(found), (1 - prior) * (1 - np.array(cleared))
    return Estimate(*np.divide(right, right + wrong, out=np.full(3, np.nan), where=right + wrong > 0).tolist())
