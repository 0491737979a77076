"""Corrects a score for having been chosen as the best of many, which statisticians call the winner's curse.

There are two parts. Bootstrap bias correction estimates the optimism, which is taken off the score. A max-t adjustment
for multiple comparisons then lowers the interval's lower end.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cry_experiments.evaluation.intervals import BOOTSTRAP_DRAWS, Estimate, SubjectCounts

COMPARISONS_METRIC = "effective_comparisons"
_NORMAL_DRAWS = 20_000


@dataclass(frozen=True)
class Correction:
    """What a cross-validated score owes to the choosing. The defaults change nothing."""

    optimism: float = 0
    """How much of the score comes from the choosing."""
    comparisons: float = 1
    """The effective number of comparisons: so many independent candidates would give luck the same chance."""

    def interval(self, counts: SubjectCounts) -> Estimate:
        """Return the score and its interval less the optimism, with a lower end that holds for all candidates at once.

        The optimism alone isn't enough. A candidate that was lucky with these subjects leads in every draw of them,
        and so shows little.
        """
        value, low, high = (max(end - self.optimism, counts.min_score) for end in counts.interval())
        simultaneous_low = counts.interval(comparisons=self.comparisons).low
        return Estimate(value, min(low, simultaneous_low), high)

    def p_value(self, counts: SubjectCounts) -> float:
        """Return the p-value, which is below 0.05 exactly when the corrected interval lies above chance."""
        bonferroni = min(self.comparisons * counts.p_value(), 1)
        return max(counts.p_value(self.optimism), bonferroni)

    def at_least(self, other: "Correction") -> "Correction":
        """Return the larger of the two corrections, in each part."""
        return Correction(max(self.optimism, other.optimism), max(self.comparisons, other.comparisons))


def compute_correction(chosen: SubjectCounts, rivals: Sequence[SubjectCounts]) -> Correction:
    """Return the correction for having picked `chosen` over those of the rivals that it beat.

    The optimism is by bootstrap bias correction (Tsamardinos et al., 2018): draw subjects, pick the best candidate on
    them, and score it on the out-of-bag subjects. Those scores are pooled over the draws, so that draws which lack a
    rare class don't drop it.
    """
    candidate_hits = np.stack([counts.hits for counts in (chosen, *rivals) if counts.score <= chosen.score])
    bootstrap = Bootstrap(chosen)
    winners = np.argmax([bootstrap.in_bag_sums(hits) for hits in candidate_hits], axis=0)
    optimism = max(chosen.score - bootstrap.out_of_bag_score(candidate_hits, winners), 0)
    return Correction(optimism, count_effective_comparisons(chosen, candidate_hits))


def count_effective_comparisons(counts: SubjectCounts, candidate_hits: Sequence[np.ndarray] | np.ndarray) -> float:
    """Return the factor by which the best of the candidates is more often lucky than any one of them.

    It is 1 if they all err on the same subjects, and their number if they err independently. With it, Bonferroni's
    correction is the max-t test (Hothorn et al., 2008). It is found by simulating the candidates' test statistics, as
    normal variables with the correlations of their residuals.
    """
    # The tiny extra term gives a direction to a perfect candidate, whose residuals are all 0.
    residuals = np.array([np.r_[replace(counts, hits=hits).residuals, 1e-9] for hits in candidate_hits])
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True)
    correlation_root = np.linalg.qr(np.unique(residuals, axis=0).T, mode="r")

    statistics = np.random.default_rng(0).normal(size=(_NORMAL_DRAWS, len(correlation_root))) @ correlation_root
    lucky = statistics > np.quantile(statistics.max(axis=1), 0.975)
    return float(lucky.any(axis=1).mean() / lucky.mean())


class Bootstrap:
    """A cluster bootstrap: draws, with replacement, of the subjects that these counts are of."""

    def __init__(self, counts: SubjectCounts) -> None:
        n_subjects = len(counts.clips)
        draws = np.random.default_rng(0).multinomial(n_subjects, [1 / n_subjects] * n_subjects, BOOTSTRAP_DRAWS)
        self._counts = counts
        self._times_drawn = draws.astype(float)
        self._clips_drawn = np.maximum(self._times_drawn @ counts.clips, 1e-12)

    def in_bag_sums(self, hits: np.ndarray) -> np.ndarray:
        """Return, for each draw, the sum of the recalls of a candidate with these hits. It ranks as the score does."""
        return (self._times_drawn @ hits / self._clips_drawn).sum(axis=1)

    def out_of_bag_score(self, candidate_hits: np.ndarray, winners: np.ndarray) -> float:
        """Return the score of each draw's winner on the subjects that weren't drawn, pooled over the draws.

        `winners` has, for each draw, a position in `candidate_hits`.
        """
        wins = np.zeros(candidate_hits.shape[:2])  # by candidate and subject, in the draws without that subject
        np.add.at(wins, winners, self._times_drawn == 0)
        wins[:, wins.sum(axis=0) == 0] = 1  # a lone subject is in every draw, so nothing speaks for any candidate
        expected_hits = np.einsum("ks,ksc->sc", wins / wins.sum(axis=0), candidate_hits)
        return replace(self._counts, hits=expected_hits).score
