"""95% intervals with subjects as the unit: for a score, and for a difference of two."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import stdtr, stdtrit

CV_VARIANCE_INFLATION = 1.8
"""Folds share training rows, so their errors are correlated. A cross-validated variance is multiplied by this.

It was chosen by simulation, and benchmarks/false_verdicts.py checks it.
"""
_SMALL_SAMPLE_TERM = 0.8
"""Over the squared number of subjects, it is added to the variance behind R², so that a few never seem certain."""
BOOTSTRAP_DRAWS = 2000
FEW_SUBJECTS = 5
_MOST_JACKKNIFE_BLOCKS = 100


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% interval {self.low:.3f} to {self.high:.3f})"

    def metrics(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


class _Variance(NamedTuple):
    value: float
    freedom: float
    """Its degrees of freedom."""

    def critical_value(self, comparisons: float = 1) -> float:
        return float(stdtrit(self.freedom, 1 - 0.025 / comparisons))

    def p_value(self, statistic: float) -> float:
        """Is two-sided for a score above chance, and 1 for one below it."""
        return min(2 * float(stdtr(self.freedom, -statistic)), 1)


@dataclass(frozen=True)
class SubjectCounts:
    """Clips, and clips answered rightly, for each subject (row) and class (column)."""

    clips: np.ndarray
    hits: np.ndarray
    cross_validated: bool = True
    sites: np.ndarray | None = None
    """If whole sites or families were held out: each subject's, as a number from 0."""
    lowest = 0.0

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: pd.Series, hits: pd.Series) -> Self:
        """`classes` and `hits` have a value for each row of the predictions."""
        group, groups = pd.factorize(predictions["group"], sort=True)
        label, labels = pd.factorize(classes, sort=True)
        sums = np.zeros((2, len(groups), len(labels)))
        np.add.at(sums[0], (group, label), 1)
        np.add.at(sums[1], (group, label), hits.to_numpy(float))
        return cls(sums[0], sums[1], is_cross_validated(predictions), sites_of(predictions, group))

    @property
    def score(self) -> float:
        return float((self.hits.sum(axis=0) / self.clips.sum(axis=0)).mean())

    @property
    def chance(self) -> float:
        return 1 / self.clips.shape[1]

    @property
    def residuals(self) -> np.ndarray:
        """How far each subject pulls the score, enlarged for its own weight in it (Bell and McCaffrey, 2002)."""
        shares = self.clips / self.clips.sum(axis=0)
        pulls = (self.hits - shares * self.hits.sum(axis=0)) / self.clips.sum(axis=0)
        return (pulls / np.sqrt((1 - shares).clip(min=1e-9))).mean(axis=1)

    def interval(
        self, score: float | None = None, residuals: np.ndarray | None = None, comparisons: float = 1, growth: float = 1
    ) -> Estimate:
        """Gives Agresti and Coull's interval, with a t quantile, at the effective sample size.

        `score` and `residuals` are for another share of the same clips, such as an AUC.
        `growth` gives the interval to expect from so many times as many subjects.
        """
        score = self.score if score is None else score
        unit = self._unit_variance(score, self.residuals if residuals is None else residuals, growth)
        low, high = _agresti_coull(score, unit.critical_value(comparisons) ** 2 * unit.value)
        return Estimate(score, float(np.clip(low, 0, score)), float(np.clip(high, score, 1)))

    def p_value(self, optimism: float = 0) -> float:
        """Is below 0.05 exactly when the interval's lower end, less the optimism, is above chance."""
        score, null = self.score, self.chance + optimism
        if score <= null:
            return 1
        unit = self._unit_variance(score, self.residuals)
        added = brentq(lambda added: _agresti_coull(score, added)[0] - null, 0, 1e6)
        return unit.p_value(np.sqrt(added / unit.value))

    def _unit_variance(self, score: float, residuals: np.ndarray, growth: float = 1) -> _Variance:
        """Gives one over the effective sample size.

        It is the size at which subjects count as single trials, times the design effect: the observed variance over
        that of subjects who are each all right or all wrong. Both variances take in two imaginary subjects for each
        class, one all right and one all wrong. So a perfect score counts each subject once, and a class that rests on
        two lucky subjects doesn't seem certain.
        """
        shares = self.clips / self.clips.sum(axis=0)
        one_subject = (shares.mean(axis=1) ** 2).sum() / growth
        one_of_each_class = (shares**2).sum(axis=0) / shares.shape[1] / growth
        imaginary = (score**2 + (1 - score) ** 2) * (one_of_each_class**2).sum()
        observed = _variance(residuals, self.sites, growth, shares.mean(axis=1), self._luck_of_sites(score))
        design_effect = (observed.value + imaginary) / (score * (1 - score) * one_subject + imaginary)
        # Fits that make no errors have none to share, so the allowance is whole only from one subject's worth of them.
        inflation = 1 + (_inflation(self.cross_validated) - 1) * min((1 - score) / one_subject, 1)
        return _Variance(float(one_subject * design_effect * inflation), observed.freedom)

    def _luck_of_sites(self, score: float) -> float:
        """Gives the variance of guessing one answer for each site. A few lucky sites don't show it themselves.

        It is 0 if all sites have the same mix of classes. If each has a single class, each is one trial.
        """
        if self.sites is None:
            return 0
        shares = pd.DataFrame(self.clips / self.clips.sum(axis=0)).groupby(self.sites).sum().to_numpy()
        one_site = ((np.ptp(shares, axis=1) / shares.shape[1]) ** 2).sum()
        smoothed = (score + one_site) / (1 + 2 * one_site)  # as if one more were all right, and one all wrong
        return float(smoothed * (1 - smoothed) * one_site)


@dataclass(frozen=True, kw_only=True)
class SubjectErrors(SubjectCounts):
    """For a numeric target: each subject's sum of squares as `clips`, and the part of it that is explained as `hits`.

    The score is then R², and what is said of counts holds for it too.
    """

    baseline: np.ndarray
    """Each subject's squared error if a constant is predicted: the training mean, or in a test part its own."""
    lowest = -np.inf

    @property
    def chance(self) -> float:
        return float(1 - self.baseline.sum() / self.clips.sum())

    def interval(
        self, score: float | None = None, residuals: np.ndarray | None = None, comparisons: float = 1, growth: float = 1
    ) -> Estimate:
        variance = self._variance_of_log_ratio(growth)
        reach = np.exp(min(variance.critical_value(comparisons) * np.sqrt(variance.value), 20))
        return Estimate(self.score, float(1 - (1 - self.score) * reach), float(1 - (1 - self.score) / reach))

    def p_value(self, optimism: float = 0) -> float:
        ratio = max(1 - self.chance - optimism, 1e-12) / max(1 - self.score, 1e-12)
        variance = self._variance_of_log_ratio()
        return variance.p_value(np.log(ratio) / np.sqrt(variance.value))

    def _variance_of_log_ratio(self, growth: float = 1) -> _Variance:
        """The jackknife's, for the log of the model's squared error over the baseline's."""
        errors = (self.clips - self.hits).ravel()
        without_each = np.log((errors.sum() - errors + 1e-12) / (self.baseline.sum() - self.baseline + 1e-12))
        variance, freedom = _variance(_jackknife_residuals(without_each), self.sites, growth)
        variance += _SMALL_SAMPLE_TERM / (growth * len(errors)) ** 2
        return _Variance(variance * _inflation(self.cross_validated), freedom)


def is_cross_validated(predictions: pd.DataFrame) -> bool:
    return bool(predictions["fold"].notna().any())


def sites_of(predictions: pd.DataFrame, units: np.ndarray) -> np.ndarray | None:
    """Gives each unit's site as a number, if whole sites were held out. `units` has each row's subject."""
    if "outer_group" not in predictions:
        return None
    return pd.factorize(predictions["outer_group"].groupby(units).first(), sort=True)[0]


def jackknife_interval(predictions: pd.DataFrame, statistic: Callable[[np.ndarray], float]) -> Estimate:
    """Gives a t interval for a statistic of the rows that a mask marks, by leaving out each subject in turn."""
    blocks = _jackknife_blocks(predictions)
    value, count = statistic(np.ones(len(blocks), bool)), blocks.max() + 1
    if count == 1:
        return Estimate(value, -np.inf, np.inf)
    without_each = np.array([statistic(blocks != block) for block in range(count)])
    variance = _variance(_jackknife_residuals(without_each), sites_of(predictions, blocks))
    reach = variance.critical_value() * float(np.sqrt(variance.value * _inflation(is_cross_validated(predictions))))
    return Estimate(value, value - reach, value + reach)


def difference_interval(counts: SubjectCounts, reference: SubjectCounts) -> Estimate:
    """Gives one run's score less another's on the same clips, with a paired, cluster-robust t interval."""
    difference, most = counts.score - reference.score, 1 - counts.lowest
    variance = _variance(counts.residuals - reference.residuals, counts.sites)
    reach = variance.critical_value() * float(np.sqrt(variance.value * _inflation(counts.cross_validated)))
    return Estimate(difference, max(difference - reach, -most), min(difference + reach, most))


def _agresti_coull(score: float, added: float) -> tuple[float, float]:
    """`added` is the squared critical value over the sample size: the trials that are added, for each real one."""
    centre = (score + added / 2) / (1 + added)
    reach = np.sqrt(centre * (1 - centre) * added / (1 + added))
    return centre - reach, centre + reach


def _variance(
    residuals: np.ndarray,
    sites: np.ndarray | None,
    growth: float = 1,
    weights: np.ndarray | None = None,
    least_of_sites: float = 0,
) -> _Variance:
    """Gives the variance that subjects with these residuals cause, plus any that their sites cause beyond that.

    `weights` are the subjects' shares of the score, and are equal unless given.
    The degrees of freedom are Satterthwaite's: the more is estimated from the sites, the nearer to their number.
    """
    of_subjects, subject_freedom = float((residuals**2).sum()), max(growth * len(residuals) - 1, 1)
    if sites is None or sites.max() in (0, len(residuals) - 1):
        return _Variance(of_subjects / growth, subject_freedom)
    site_weights = np.bincount(sites, weights) / (len(sites) if weights is None else 1)
    by_site = (np.bincount(sites, residuals) ** 2 / (1 - site_weights)).sum()
    observed = max(by_site - of_subjects, 0)
    variance = of_subjects + max(observed, least_of_sites)
    site_freedom = max(growth / (site_weights**2).sum() - 1, 1)
    share = observed / (variance or 1)
    freedom = 1 / ((1 - share) ** 2 / subject_freedom + share**2 / site_freedom)
    return _Variance(variance / growth, min(freedom, subject_freedom))


def _jackknife_blocks(predictions: pd.DataFrame) -> np.ndarray:
    """Numbers each row's block from 0. Many subjects share blocks, to save time, but never across sites."""
    subjects = pd.factorize(predictions["group"], sort=True)[0]
    sites = sites_of(predictions, subjects)
    if sites is None or sites.max() >= _MOST_JACKKNIFE_BLOCKS:
        return (subjects if sites is None else sites[subjects]) % _MOST_JACKKNIFE_BLOCKS
    blocks_in_a_site = _MOST_JACKKNIFE_BLOCKS // (sites.max() + 1)
    place_in_site = pd.Series(sites).groupby(sites).cumcount().to_numpy() % blocks_in_a_site
    return pd.factorize((sites * blocks_in_a_site + place_in_site)[subjects], sort=True)[0]


def _jackknife_residuals(without_each: np.ndarray) -> np.ndarray:
    """Their squares add up to the jackknife's variance."""
    return (without_each.mean() - without_each) * np.sqrt(1 - 1 / len(without_each))


def _inflation(cross_validated: bool) -> float:
    return CV_VARIANCE_INFLATION if cross_validated else 1
