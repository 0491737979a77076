"""Probabilities as a clinic would use them: whether they can be taken at their word, and whether acting on them pays.

The measures of calibration are those of Van Calster et al. (2019), and net benefit is that of Vickers and Elkin (2006).
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.optimize import root
from scipy.special import expit, logit

from cry_experiments.evaluation.intervals import Estimate, jackknife_interval
from cry_experiments.evaluation.predictions import classes_of

_MIN_RISK = 1e-6
"""A forest may answer 0 or 1, which has no logit."""


@dataclass(frozen=True)
class Risks:
    """Held-out predictions, taken as each row's risk of one class."""

    predictions: pd.DataFrame
    positive: str

    @property
    def values(self) -> np.ndarray:
        return self.predictions[f"p_{self.positive}"].to_numpy(float)

    @property
    def outcomes(self) -> np.ndarray:
        """Whether each row truly has the class."""
        return (self.predictions["label"] == self.positive).to_numpy()

    @property
    def slope(self) -> Estimate:
        """The slope of a logistic regression of the outcome on the risk's logit. Below 1, the risks are too extreme."""
        outcomes = self.outcomes
        logits = self._logits
        return jackknife_interval(self.predictions, lambda rows: _slope(outcomes[rows], logits[rows]))

    @property
    def intercept(self) -> Estimate:
        """The intercept of that regression with its slope held at 1. Below 0, the risks are too high."""
        outcomes = self.outcomes
        logits = self._logits
        return jackknife_interval(self.predictions, lambda rows: _intercept(outcomes[rows], logits[rows]))

    @property
    def brier_score(self) -> Estimate:
        """The mean squared difference of the risk and the outcome."""
        errors = (self.values - self.outcomes) ** 2
        value, low, high = jackknife_interval(self.predictions, lambda rows: float(errors[rows].mean()))
        return Estimate(value, max(low, 0), min(high, 1))

    def net_benefit(self, thresholds: np.ndarray, prevalence: float) -> np.ndarray:
        """Return the net benefit of acting on the rows whose risk reaches each threshold, at this prevalence."""
        is_flagged = self.values[:, None] >= thresholds
        sensitivity = is_flagged[self.outcomes].mean(axis=0)
        false_positive_rate = is_flagged[~self.outcomes].mean(axis=0)
        return net_benefit(sensitivity, false_positive_rate, thresholds, prevalence)

    @property
    def _logits(self) -> np.ndarray:
        return logit(self.values.clip(_MIN_RISK, 1 - _MIN_RISK))


def net_benefit(
    sensitivity: np.ndarray | float, false_positive_rate: np.ndarray | float, thresholds: np.ndarray, prevalence: float
) -> np.ndarray:
    """Return the share of true positives, less that of false ones weighted by each threshold's odds."""
    return sensitivity * prevalence - false_positive_rate * (1 - prevalence) * thresholds / (1 - thresholds)


def reweight_classes(predictions: pd.DataFrame, weights: pd.Series) -> pd.DataFrame:
    """Return the predictions for a population in which each class is `weights` times as common, by Bayes' rule."""
    classes = classes_of(predictions)
    columns = [f"p_{name}" for name in classes]
    weighted = predictions[columns].clip(lower=1e-300) * weights.reindex(classes, fill_value=0).to_numpy()
    return predictions.assign(**weighted.div(weighted.sum(axis=1), axis=0))


def calibration_line(predictions: pd.DataFrame) -> tuple[Estimate, Estimate]:
    """Return a regression's calibration: the slope of the labels on the answers, and their mean difference."""
    labels = predictions["label"].to_numpy()
    answers = predictions["predicted"].to_numpy()

    def slope(rows: np.ndarray) -> float:
        return float(np.polyfit(answers[rows], labels[rows], 1)[0]) if np.ptp(answers[rows]) > 1e-9 else np.nan

    intercept = jackknife_interval(predictions, lambda rows: float((labels - answers)[rows].mean()))
    return jackknife_interval(predictions, slope), intercept


def _slope(outcomes: np.ndarray, logits: np.ndarray) -> float:
    """Return NaN if the risks of the two outcomes don't overlap, because the slope is then infinite."""
    cases = logits[outcomes]
    others = logits[~outcomes]
    if not (len(cases) and len(others) and cases.min() < others.max() and others.min() < cases.max()):
        return np.nan
    design = np.column_stack([np.ones(len(logits)), (logits - logits.mean()) / logits.std()])
    return float(_fit_logistic(outcomes, design, offset=0)[1] / logits.std())


def _intercept(outcomes: np.ndarray, logits: np.ndarray) -> float:
    if outcomes.all() or not outcomes.any():
        return np.nan
    return float(_fit_logistic(outcomes, np.ones((len(logits), 1)), offset=logits)[0])


def _fit_logistic(outcomes: np.ndarray, design: np.ndarray, offset: np.ndarray | float) -> np.ndarray:
    """Solve the likelihood equations. scikit-learn's logistic regression takes no offset."""
    solution = root(
        lambda weights: design.T @ (outcomes - expit(design @ weights + offset)), np.zeros(design.shape[1]), method="lm"
    )
    return solution.x if solution.success else np.full(design.shape[1], np.nan)
