"""95% confidence intervals and p-values, with the subject as the unit of sampling.

Clips of one subject are correlated, so every variance here is cluster-robust: it sums over subjects, not clips.

    UAR, a recall, an AUC       Agresti and Coull's interval at the effective sample size    `SubjectCounts.interval`
    R²                          A jackknife t interval for the log of the error ratio        `SubjectErrors.interval`
    Any other statistic         A leave-one-subject-out jackknife t interval                 `jackknife_interval`
    A difference of two scores  A paired t interval                                          `difference_interval`

If whole sites were held out, the variance between sites is added. A cross-validated variance is inflated as well.
"""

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
BOOTSTRAP_DRAWS = 2000
FEW_SUBJECTS = 5
"""A figure that rests on fewer subjects than this is flagged, or isn't given."""
_SMALL_SAMPLE_TERM = 0.8
"""Over the squared number of subjects, it is added to the variance behind R², so that a few never seem certain."""
_MAX_JACKKNIFE_BLOCKS = 100


class Estimate(NamedTuple):
    """A value with the ends of its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% interval {self.low:.3f} to {self.high:.3f})"

    def brief(self, value_format: str = ".3f", ends_format: str = ".2f") -> str:
        """Return it as a table's cell, such as '0.612 (0.55 to 0.67)'."""
        return f"{self.value:{value_format}} ({self.low:{ends_format}} to {self.high:{ends_format}})"

    def metrics(self, name: str) -> dict[str, float]:
        """Return the three metrics that it is logged as."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


UNDEFINED = Estimate(np.nan, np.nan, np.nan)


class _Variance(NamedTuple):
    """An estimated variance with its degrees of freedom, for Student's t distribution."""

    value: float
    degrees_of_freedom: float

    def critical_value(self, comparisons: float = 1) -> float:
        """Return the t quantile of a two-sided 95% interval, with Bonferroni's correction for `comparisons`."""
        return float(stdtrit(self.degrees_of_freedom, 1 - 0.025 / comparisons))

    def half_width(self, cross_validated: bool) -> float:
        """Return the half-width of the 95% t interval."""
        return self.critical_value() * float(np.sqrt(self.value * _inflation(cross_validated)))

    def p_value(self, statistic: float) -> float:
        """Return the two-sided p-value of a positive t statistic, and 1 for a negative one."""
        return min(2 * float(stdtr(self.degrees_of_freedom, -statistic)), 1)


@dataclass(frozen=True)
class SubjectCounts:
    """The sufficient statistics of a UAR: clips and right answers, for each subject (row) and class (column).

    With a single column, the score is a plain proportion, such as a recall.
    """

    clips: np.ndarray
    hits: np.ndarray
    cross_validated: bool = True
    sites: np.ndarray | None = None
    """If whole sites or sets of relatives were held out: each subject's, as a number from 0."""

    min_score = 0.0

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: pd.Series, hits: pd.Series) -> Self:
        """Sum up by subject and class. `classes` and `hits` have a value for each row of the predictions."""
        group_codes, groups = pd.factorize(predictions["group"], sort=True)
        class_codes, class_names = pd.factorize(classes, sort=True)

        clip_sums = np.zeros((len(groups), len(class_names)))
        hit_sums = np.zeros_like(clip_sums)
        np.add.at(clip_sums, (group_codes, class_codes), 1)
        np.add.at(hit_sums, (group_codes, class_codes), hits.to_numpy(float))
        return cls(clip_sums, hit_sums, is_cross_validated(predictions), sites_of(predictions, group_codes))

    @property
    def score(self) -> float:
        """The mean of the classes' recalls."""
        return float((self.hits.sum(axis=0) / self.clips.sum(axis=0)).mean())

    @property
    def chance(self) -> float:
        return 1 / self.clips.shape[1]

    @property
    def residuals(self) -> np.ndarray:
        """Each subject's influence on the score. Their squares sum to its cluster-robust variance.

        They are corrected for the subject's leverage, as in the CR2 estimator of Bell and McCaffrey (2002).
        """
        shares = self._shares
        influence = (self.hits - shares * self.hits.sum(axis=0)) / self.clips.sum(axis=0)
        return (influence / np.sqrt((1 - shares).clip(min=1e-9))).mean(axis=1)

    def interval(
        self, score: float | None = None, residuals: np.ndarray | None = None, comparisons: float = 1, growth: float = 1
    ) -> Estimate:
        """Return Agresti and Coull's interval, with a t quantile, at the effective sample size.

        `score` and `residuals` are for another proportion of the same clips, such as an AUC.
        `comparisons` widens the interval by Bonferroni's correction.
        `growth` gives the interval to expect from so many times as many subjects.
        """
        if score is None:
            score = self.score
        if residuals is None:
            residuals = self.residuals

        inverse_size = self._inverse_sample_size(score, residuals, growth)
        low, high = _agresti_coull(score, inverse_size.critical_value(comparisons) ** 2 * inverse_size.value)
        return Estimate(score, float(np.clip(low, 0, score)), float(np.clip(high, score, 1)))

    def p_value(self, optimism: float = 0) -> float:
        """Return the p-value against chance, by inverting the interval.

        So it is below 0.05 exactly when the interval's lower end, less the optimism, is above chance.
        """
        score = self.score
        null = self.chance + optimism
        if score <= null:
            return 1

        inverse_size = self._inverse_sample_size(score, self.residuals)
        pseudo_trials = brentq(lambda trials: _agresti_coull(score, trials)[0] - null, 0, 1e6)
        return inverse_size.p_value(np.sqrt(pseudo_trials / inverse_size.value))

    @property
    def _shares(self) -> np.ndarray:
        """Each subject's share of each class's clips."""
        return self.clips / self.clips.sum(axis=0)

    def _inverse_sample_size(self, score: float, residuals: np.ndarray, growth: float = 1) -> _Variance:
        """Return one over the effective sample size.

        That is one over the size at which subjects count as single trials (Kish's), times the design effect: the
        observed variance over that of subjects who are each all right or all wrong. Both variances take in two
        pseudo-subjects for each class, one all right and one all wrong. So a perfect score counts each subject once,
        and a class that rests on two lucky subjects doesn't seem certain.
        """
        shares = self._shares
        weights = shares.mean(axis=1)
        subject_weight = (weights**2).sum() / growth
        subject_weight_by_class = (shares**2).sum(axis=0) / shares.shape[1] / growth
        pseudo_variance = (score**2 + (1 - score) ** 2) * (subject_weight_by_class**2).sum()

        observed = _cluster_variance(residuals, self.sites, growth, weights, self._site_guessing_variance(score))
        design_effect = (observed.value + pseudo_variance) / (score * (1 - score) * subject_weight + pseudo_variance)

        # Fits that make no errors have none to share, so the inflation is whole only from one subject's worth of them.
        inflation = 1 + (_inflation(self.cross_validated) - 1) * min((1 - score) / subject_weight, 1)
        return _Variance(float(subject_weight * design_effect * inflation), observed.degrees_of_freedom)

    def _site_guessing_variance(self, score: float) -> float:
        """Return the variance of guessing one answer for each site. A few lucky sites don't show it themselves.

        It is 0 if all sites have the same mix of classes. If each has a single class, each is one trial.
        """
        if self.sites is None:
            return 0
        shares = pd.DataFrame(self._shares).groupby(self.sites).sum().to_numpy()
        site_weight = ((np.ptp(shares, axis=1) / shares.shape[1]) ** 2).sum()
        smoothed = (score + site_weight) / (1 + 2 * site_weight)  # as if one more were all right, and one all wrong
        return float(smoothed * (1 - smoothed) * site_weight)


@dataclass(frozen=True, kw_only=True)
class SubjectErrors(SubjectCounts):
    """The sufficient statistics of R²: each subject's total sum of squares as `clips`, and the explained as `hits`.

    The score is then R², so corrections and paired differences work as they do for counts.
    """

    baseline: np.ndarray
    """Each subject's squared error if a constant is predicted: the training mean, or a test part's mean."""

    min_score = -np.inf

    @property
    def chance(self) -> float:
        return float(1 - self.baseline.sum() / self.clips.sum())

    def interval(
        self, score: float | None = None, residuals: np.ndarray | None = None, comparisons: float = 1, growth: float = 1
    ) -> Estimate:
        """Return a jackknife t interval, which is symmetric in the logarithm of 1 - R²."""
        variance = self._log_ratio_variance(growth)
        factor = np.exp(min(variance.critical_value(comparisons) * np.sqrt(variance.value), 20))
        return Estimate(self.score, float(1 - (1 - self.score) * factor), float(1 - (1 - self.score) / factor))

    def p_value(self, optimism: float = 0) -> float:
        """Return the p-value of a t-test on the log of the baseline's squared error over the model's."""
        ratio = max(1 - self.chance - optimism, 1e-12) / max(1 - self.score, 1e-12)
        variance = self._log_ratio_variance()
        return variance.p_value(np.log(ratio) / np.sqrt(variance.value))

    def _log_ratio_variance(self, growth: float = 1) -> _Variance:
        """Return the jackknife variance of the log of the model's squared error over the baseline's."""
        errors = (self.clips - self.hits).ravel()
        leave_one_out = np.log((errors.sum() - errors + 1e-12) / (self.baseline.sum() - self.baseline + 1e-12))
        variance, degrees_of_freedom = _cluster_variance(_jackknife_residuals(leave_one_out), self.sites, growth)
        variance += _SMALL_SAMPLE_TERM / (growth * len(errors)) ** 2
        return _Variance(variance * _inflation(self.cross_validated), degrees_of_freedom)


def difference_interval(counts: SubjectCounts, reference: SubjectCounts) -> Estimate:
    """Return one score less another on the same clips, with a paired, cluster-robust t interval."""
    difference = counts.score - reference.score
    variance = _cluster_variance(counts.residuals - reference.residuals, counts.sites)
    half_width = variance.half_width(counts.cross_validated)
    limit = 1 - counts.min_score
    return Estimate(difference, max(difference - half_width, -limit), min(difference + half_width, limit))


def jackknife_interval(predictions: pd.DataFrame, statistic: Callable[[np.ndarray], float]) -> Estimate:
    """Return any statistic with a t interval, by the leave-one-subject-out jackknife.

    `statistic` takes a mask of the rows to use.
    """
    blocks = _jackknife_blocks(predictions)
    n_blocks = blocks.max() + 1
    value = statistic(np.ones(len(blocks), bool))
    if n_blocks == 1:
        return Estimate(value, -np.inf, np.inf)

    leave_one_out = np.array([statistic(blocks != block) for block in range(n_blocks)])
    variance = _cluster_variance(_jackknife_residuals(leave_one_out), sites_of(predictions, blocks))
    half_width = variance.half_width(is_cross_validated(predictions))
    return Estimate(value, value - half_width, value + half_width)


def is_cross_validated(predictions: pd.DataFrame) -> bool:
    """Return whether the rows were answered by several folds' fits."""
    return bool(predictions["fold"].notna().any())


def sites_of(predictions: pd.DataFrame, subjects: np.ndarray) -> np.ndarray | None:
    """Return each subject's site as a number, if whole sites were held out. `subjects` has each row's subject."""
    if "outer_group" not in predictions:
        return None
    return pd.factorize(predictions["outer_group"].groupby(subjects).first(), sort=True)[0]


def _agresti_coull(score: float, pseudo_trials: float) -> tuple[float, float]:
    """Return the interval's ends. `pseudo_trials` is t² / n: the trials that are added for each real one."""
    centre = (score + pseudo_trials / 2) / (1 + pseudo_trials)
    half_width = np.sqrt(centre * (1 - centre) * pseudo_trials / (1 + pseudo_trials))
    return centre - half_width, centre + half_width


def _cluster_variance(
    residuals: np.ndarray,
    sites: np.ndarray | None,
    growth: float = 1,
    weights: np.ndarray | None = None,
    min_site_variance: float = 0,
) -> _Variance:
    """Return the variance that subjects with these residuals cause, plus any that their sites cause beyond that.

    `weights` are the subjects' shares of the score, and are equal unless given.
    The degrees of freedom are Satterthwaite's: the more is estimated from the sites, the nearer to their number.
    """
    subject_variance = float((residuals**2).sum())
    subject_df = max(growth * len(residuals) - 1, 1)
    if sites is None or sites.max() in (0, len(residuals) - 1):  # one site for all, or one for each subject
        return _Variance(subject_variance / growth, subject_df)

    site_weights = np.bincount(sites) / len(sites) if weights is None else np.bincount(sites, weights)
    clustered_by_site = (np.bincount(sites, residuals) ** 2 / (1 - site_weights)).sum()
    site_variance = max(clustered_by_site - subject_variance, 0)
    variance = subject_variance + max(site_variance, min_site_variance)

    site_df = max(growth / (site_weights**2).sum() - 1, 1)
    site_share = site_variance / (variance or 1)
    df = 1 / ((1 - site_share) ** 2 / subject_df + site_share**2 / site_df)
    return _Variance(variance / growth, min(df, subject_df))


def _jackknife_blocks(predictions: pd.DataFrame) -> np.ndarray:
    """Number each row's block from 0. Many subjects share blocks, to save time, but never across sites."""
    subjects = pd.factorize(predictions["group"], sort=True)[0]
    sites = sites_of(predictions, subjects)
    if sites is None:
        return subjects % _MAX_JACKKNIFE_BLOCKS
    if sites.max() >= _MAX_JACKKNIFE_BLOCKS:
        return sites[subjects] % _MAX_JACKKNIFE_BLOCKS

    blocks_per_site = _MAX_JACKKNIFE_BLOCKS // (sites.max() + 1)
    block_in_site = pd.Series(sites).groupby(sites).cumcount().to_numpy() % blocks_per_site
    return pd.factorize((sites * blocks_per_site + block_in_site)[subjects], sort=True)[0]


def _jackknife_residuals(leave_one_out: np.ndarray) -> np.ndarray:
    """Return residuals whose squares sum to the jackknife variance."""
    return (leave_one_out.mean() - leave_one_out) * np.sqrt(1 - 1 / len(leave_one_out))


def _inflation(cross_validated: bool) -> float:
    return CV_VARIANCE_INFLATION if cross_validated else 1
