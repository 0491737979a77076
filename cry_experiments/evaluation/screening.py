"""Screening for one class against the rest: its threshold, sensitivity, specificity, predictive values and curves."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, sites_of
from cry_experiments.evaluation.predictions import SUBJECT_THRESHOLD
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.subjects import is_by_subject, pool_by_subject
from cry_experiments.evaluation.task import apply_threshold
from feature_store.errors import InputError

ROC_DRAWS = 500
_FALSE_POSITIVE_RATES = np.linspace(0, 1, 101)
_MAX_THRESHOLDS = 400
_MAX_BINS = 8
_CLIPS_PER_BIN = 30


@dataclass(frozen=True)
class OperatingPoint:
    """The sensitivity or the specificity that a threshold is to reach."""

    positive: str
    sensitivity: float | None
    specificity: float | None

    @classmethod
    def of(cls, config: Config) -> Self | None:
        """Return the operating point that the options ask for, if any."""
        if config.positive and (config.sensitivity or config.specificity):
            return cls(str(config.positive), config.sensitivity, config.specificity)
        return None

    def threshold(self, predictions: pd.DataFrame) -> float:
        """Return the probability from which the positive class is answered, from predictions on unseen subjects.

        It is for whatever their rows are: clips, or pooled subjects.
        """
        is_positive = predictions["label"] == self.positive
        deciding = is_positive if self.sensitivity else ~is_positive
        probabilities = predictions[f"p_{self.positive}"][deciding]
        if probabilities.empty:
            raise InputError(f"There are too few subjects with and without '{self.positive}' to set a threshold.")

        if self.sensitivity:
            return float(probabilities.quantile(1 - self.sensitivity, "lower"))
        # A clip at the threshold is answered as positive, so the threshold goes just above the quantile.
        return float(np.nextafter(probabilities.quantile(self.specificity, "higher"), 2))

    def apply(self, predictions: pd.DataFrame, others: pd.DataFrame) -> pd.DataFrame:
        """Return the predictions at the threshold that those on `others` give.

        If the label belongs to the subject, the subjects get a threshold too, which is set on the other subjects.
        """
        predictions = apply_threshold(predictions, self.positive, self.threshold(others))
        if is_by_subject(predictions):
            predictions[SUBJECT_THRESHOLD] = self.threshold(pool_by_subject(others))
        return predictions


class ScreeningMetric(NamedTuple):
    """One measure of how well the positive class is found.

    It is logged under its `title` in lower case. A table has its `full_title`, and the terminal has its `title`, its
    estimate and then its `qualifier`.
    """

    title: str
    full_title: str
    estimate: Estimate
    qualifier: str = ""


@dataclass(frozen=True)
class ScreeningScores:
    """The scores of the positive class against the rest, each with its interval over subjects."""

    scores: ClassificationScores
    positive: str
    given_prevalence: float | None = None

    @property
    def is_positive(self) -> pd.Series:
        """Whether each row truly has the positive class."""
        return self.scores.predictions["label"] == self.positive

    @property
    def prevalence(self) -> float:
        """The prevalence that the user gave, or else that in these rows."""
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

    def describe(self) -> str:
        """Return the sensitivity and the specificity in words, as far as these rows have them."""
        return ", ".join(f"{metric.title.lower()} {metric.estimate}" for metric in self.reported[:2])

    @property
    def reported(self) -> list[ScreeningMetric]:
        """The metrics that are both logged and shown, in order."""
        for_class = f"for {self.positive}"
        at_prevalence = f"at a prevalence of {self.prevalence:.3g}"
        ppv = self.positive_predictive_value
        npv = self.negative_predictive_value
        sensitivity = ScreeningMetric("Sensitivity", f"Sensitivity {for_class}", self.sensitivity, for_class)
        specificity = ScreeningMetric("Specificity", "Specificity", self.specificity)
        if self.is_positive.nunique() == 1:
            return [sensitivity if self.is_positive.all() else specificity]
        return [
            sensitivity,
            specificity,
            ScreeningMetric("PPV", f"Positive predictive value {at_prevalence}", ppv, at_prevalence),
            ScreeningMetric("NPV", f"Negative predictive value {at_prevalence}", npv),
        ]


def roc_band(screening: ScreeningScores) -> pd.DataFrame:
    """Return the sensitivity, with a pointwise 95% interval, at each hundredth of the false positive rate.

    The interval is that of any other proportion. Its variance comes from a cluster bootstrap, so that the uncertainty
    of the threshold counts too.
    """
    rows = screening.scores.predictions
    is_positive = screening.is_positive
    probabilities = rows[f"p_{screening.positive}"].to_numpy()
    group_codes, groups = pd.factorize(rows["group"], sort=True)

    # Count the negative and the positive clips of each subject between each two thresholds, the highest first.
    thresholds = np.unique(np.quantile(probabilities, np.linspace(0, 1, _MAX_THRESHOLDS), method="nearest"))
    steps = len(thresholds) - np.searchsorted(thresholds, probabilities)
    histogram = np.zeros((2, len(groups), len(thresholds) + 1))
    np.add.at(histogram, (is_positive.to_numpy(int), group_codes, steps), 1)

    curves = _bootstrap_roc_curves(histogram, np.arange(len(groups)))
    standard_errors = curves.std(axis=0)
    sites = sites_of(rows, group_codes)
    if sites is not None and sites.max() > 0:
        site_errors = _bootstrap_roc_curves(histogram, sites).std(axis=0) * np.sqrt(1 + 1 / sites.max())
        standard_errors = np.maximum(standard_errors, site_errors)

    # Equal residuals whose squares sum to the bootstrap's variance. That covers the sites already.
    positives = is_positive[is_positive]
    counts = replace(SubjectCounts.of(rows[is_positive], positives, positives), sites=None)
    n_subjects = len(counts.clips)
    band = [
        counts.interval(sensitivity, residuals=np.full(n_subjects, error / np.sqrt(n_subjects)))
        for sensitivity, error in zip(curves[0], standard_errors, strict=True)
    ]
    return pd.DataFrame(band, columns=["sensitivity", "low", "high"]).assign(false_positive_rate=_FALSE_POSITIVE_RATES)


def calibration_curve(screening: ScreeningScores) -> pd.DataFrame:
    """Return, for bins of about equal size, the mean probability of the positive class and its observed share."""
    probabilities = screening.scores.predictions[f"p_{screening.positive}"]
    n_bins = np.clip(len(probabilities) // _CLIPS_PER_BIN, 2, _MAX_BINS)
    bins = np.ceil(probabilities.rank(pct=True) * n_bins)

    rows = []
    for number, in_bin in probabilities.groupby(bins):
        share = screening.scores.share(bins == number, screening.is_positive)
        rows.append((in_bin.mean(), len(in_bin), *share))
    return pd.DataFrame(rows, columns=["probability", "clips", "share", "low", "high"])


def _predictive_value(recall: Estimate, other_recall: Estimate, prior: float) -> Estimate:
    """Apply Bayes' rule. Each end takes the same end of both intervals, which errs on the wide side."""
    right = prior * np.array(recall)
    wrong = (1 - prior) * (1 - np.array(other_recall))
    return Estimate(*np.divide(right, right + wrong, out=np.full(3, np.nan), where=right + wrong > 0).tolist())


def _bootstrap_roc_curves(histogram: np.ndarray, clusters: np.ndarray) -> np.ndarray:
    """Return the ROC curve of all subjects, and then that of each draw. Subjects of one cluster are drawn together."""
    n_clusters = clusters.max() + 1
    draws = np.random.default_rng(0).multinomial(n_clusters, np.full(n_clusters, 1 / n_clusters), ROC_DRAWS)
    weights = np.vstack([np.ones(len(clusters)), draws[:, clusters]])
    false_positives, true_positives = weights @ histogram.cumsum(axis=2)

    curves = []
    for false, true in zip(false_positives, true_positives, strict=True):
        if false[-1] and true[-1]:  # the draw has clips on both sides
            curves.append(np.interp(_FALSE_POSITIVE_RATES, np.r_[0, false / false[-1]], np.r_[0, true / true[-1]]))
    return np.array(curves)
