"""One class against the rest: its threshold, sensitivity, specificity and predictive values."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, sites_of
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


ROC_DRAWS = 500
_RATES = np.linspace(0, 1, 101)
_MOST_THRESHOLDS, _MOST_BINS, _CLIPS_IN_A_BIN = 400, 8, 30


def roc_band(screening: ScreeningScores) -> pd.DataFrame:
    """Gives the sensitivity, with a pointwise 95% interval, at each hundredth of the false positive rate.

    The interval is that of any other share, but its variance is from drawing subjects, so the threshold's counts too.
    """
    rows, positive = screening.scores.predictions, screening.is_positive
    given, (group, groups) = rows[f"p_{screening.positive}"].to_numpy(), pd.factorize(rows["group"], sort=True)
    thresholds = np.unique(np.quantile(given, np.linspace(0, 1, _MOST_THRESHOLDS), method="nearest"))
    clips = np.zeros((2, len(groups), len(thresholds) + 1))
    np.add.at(clips, (positive.to_numpy(int), group, len(thresholds) - np.searchsorted(thresholds, given)), 1)
    curves = _drawn_curves(clips, np.arange(len(groups)))
    errors, sites = curves.std(axis=0), sites_of(rows, group)
    if sites is not None and sites.max() > 0:
        errors = np.maximum(errors, _drawn_curves(clips, sites).std(axis=0) * np.sqrt(1 + 1 / sites.max()))
    counts = replace(SubjectCounts.of(rows[positive], positive[positive], positive[positive]), sites=None)
    subjects = len(counts.clips)
    band = [
        counts.interval(sensitivity, np.full(subjects, error / np.sqrt(subjects)))
        for sensitivity, error in zip(curves[0], errors, strict=True)
    ]
    return pd.DataFrame(band, columns=["sensitivity", "low", "high"]).assign(false_positive_rate=_RATES)


def _drawn_curves(clips: np.ndarray, units: np.ndarray) -> np.ndarray:
    """Gives the curve of all subjects, and then that of each draw. Subjects of one unit are drawn together."""
    size = units.max() + 1
    draws = np.random.default_rng(0).multinomial(size, np.full(size, 1 / size), ROC_DRAWS)[:, units]
    alarms, hits = np.vstack([np.ones(len(units)), draws]) @ clips.cumsum(axis=2)
    return np.array(
        [
            np.interp(_RATES, np.r_[0, false / false[-1]], np.r_[0, true / true[-1]])
            for false, true in zip(alarms, hits, strict=True)
            if false[-1] and true[-1]
        ]
    )


def calibration_curve(screening: ScreeningScores) -> pd.DataFrame:
    """Gives, for bins of about equal size, the mean probability of the positive class, and the share that is of it."""
    given = screening.scores.predictions[f"p_{screening.positive}"]
    bins = np.ceil(given.rank(pct=True) * np.clip(len(given) // _CLIPS_IN_A_BIN, 2, _MOST_BINS))
    rows = [
        (own.mean(), len(own), *screening.scores.share(bins == number, screening.is_positive))
        for number, own in given.groupby(bins)
    ]
    return pd.DataFrame(rows, columns=["probability", "clips", "share", "low", "high"])
