"""How well raters agree: Cohen's kappa for each pair, with an interval over subjects."""

from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import betaincinv, ndtri, stdtrit

from cry_experiments.common.text import count_noun, sorted_names


class Agreement(NamedTuple):
    """Two raters' agreement on the clips that both rated. Kappa is NaN if they only ever gave one answer."""

    raters: tuple[str, str]
    clips: int
    subjects: int
    kappa: float
    low: float
    high: float

    def format_kappa(self) -> str:
        """Return kappa and its interval, as a table's cell."""
        if np.isnan(self.kappa):
            return "undefined, as all answers are the same"
        return f"{self.kappa:.3f} (95% interval {self.low:.2f} to {self.high:.2f})"

    def describe(self) -> str:
        """Return it as a sentence."""
        return (
            f"Cohen's kappa of {' and '.join(self.raters)} is {self.format_kappa()}, "
            f"on {count_noun(self.clips, 'clip')} of {count_noun(self.subjects, 'subject')}."
        )


def measure_agreement(ratings: pd.DataFrame) -> list[Agreement]:
    """Return the agreement of each two raters who share an item. `ratings` are as in `raters.py`."""
    ratings = ratings.drop_duplicates(["item", "rater"])
    answers = ratings.pivot_table(index="item", columns="rater", values="answer", aggfunc="first")
    subjects = ratings.groupby("item")["subject"].first()

    pairs = []
    for raters in combinations(sorted_names(answers.columns), 2):
        both = answers[list(raters)].dropna()
        if len(both):
            kappa = _compute_kappa(both.iloc[:, 0], both.iloc[:, 1], subjects[both.index])
            pairs.append(Agreement(raters, len(both), subjects[both.index].nunique(), *kappa))
    return pairs


def effective_sample_size(values: np.ndarray, weights: np.ndarray, subjects: np.ndarray, min_degrees: int) -> float:
    """Return how many independent trials a weighted proportion is worth, in the manner of Korn and Graubard.

    That is Kish's size, or less if the trials or the subjects differ more than chance would have them.
    `values` lie between 0 and 1. `min_degrees` is the fewest degrees of freedom that a variance is taken to have.
    """
    shares = weights / weights.sum()
    proportion = shares @ values
    sizes = [1 / (shares**2).sum()]
    for clusters in (np.arange(len(values)), subjects):
        residuals = pd.Series(shares * (values - proportion)).groupby(clusters).sum()
        count = len(residuals)
        if count > 1 and not np.allclose(residuals, 0):
            variance = (residuals**2).sum() * count / (count - 1)
            sizes.append(proportion * (1 - proportion) / variance * _shrinkage(max(count - 1, min_degrees)))
    return float(min(sizes))


def _shrinkage(degrees_of_freedom: int) -> float:
    """Return the factor on a sample size that makes a normal interval as wide as Student's."""
    return float(ndtri(0.975) / stdtrit(degrees_of_freedom, 0.975)) ** 2


def _compute_kappa(first: pd.Series, second: pd.Series, subjects: pd.Series) -> tuple[float, float, float]:
    """Return kappa, and the ends of Clopper and Pearson's interval for the share of agreement, on kappa's scale."""
    chance = (first.value_counts(normalize=True) * second.value_counts(normalize=True)).sum()
    if chance == 1:
        return np.nan, np.nan, np.nan

    agrees = (first == second).to_numpy(float)
    size = effective_sample_size(agrees, np.ones(len(agrees)), subjects.to_numpy(), min_degrees=1)
    if subjects.nunique() > 1:  # a few subjects may be alike by luck
        size = min(size, len(agrees) * _shrinkage(subjects.nunique() - 1))
    hits = size * agrees.mean()
    low = betaincinv(hits, size - hits + 1, 0.025) if agrees.any() else 0
    high = 1 if agrees.all() else betaincinv(hits + 1, size - hits, 0.975)
    kappas = (np.array([agrees.mean(), low, high]) - chance) / (1 - chance)
    return tuple(kappas.clip(min=-1).tolist())
