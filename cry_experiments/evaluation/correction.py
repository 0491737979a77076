"""What a score owes to its being the best of many."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from cry_experiments.evaluation.intervals import BOOTSTRAP_DRAWS, Estimate, SubjectCounts

COMPARISONS_METRIC = "effective_comparisons"
"""The name of the metric."""
_NORMAL_DRAWS = 20_000


@dataclass(frozen=True)
class Correction:
    optimism: float = 0
    """How much of the cross-validated score comes from the choosing."""
    comparisons: float = 1
    """As many independent candidates would give luck the same chance as those that were tried."""

    def interval(self, counts: SubjectCounts) -> Estimate:
        """A candidate that was lucky with these subjects leads in every draw of them, and so shows little optimism.

        The lower end must therefore also hold for all candidates at once.
        """
        value, low, high = (max(end - self.optimism, counts.lowest) for end in counts.interval())
        return Estimate(value, min(low, counts.interval(comparisons=self.comparisons).low), high)

    def p_value(self, counts: SubjectCounts) -> float:
        """Is below 0.05 exactly when the interval's lower end is above chance."""
        return max(counts.p_value(self.optimism), min(self.comparisons * counts.p_value(), 1))

    def at_least(self, other: "Correction") -> "Correction":
        return Correction(max(self.optimism, other.optimism), max(self.comparisons, other.comparisons))


def compute_correction(chosen: SubjectCounts, rivals: Sequence[SubjectCounts]) -> Correction:
    """For having picked `chosen` over the rivals that it beat.

    The optimism is by bootstrap bias correction (Tsamardinos et al., 2018): draw subjects, pick the best candidate on
    them, and score it on the others. Those scores are pooled over the draws, so that draws which lack a rare class
    don't drop it.
    """
    hits = np.stack([counts.hits for counts in (chosen, *rivals) if counts.score <= chosen.score])
    bootstrap = Bootstrap(chosen)
    winners = np.argmax([bootstrap.scores(candidate) for candidate in hits], axis=0)
    optimism = max(chosen.score - bootstrap.score_on_the_others(hits, winners), 0)
    return Correction(optimism, count_effective_comparisons(chosen, hits))


def count_effective_comparisons(counts: SubjectCounts, hits: Sequence[np.ndarray] | np.ndarray) -> float:
    """Gives the factor by which the best of the candidates with these hits is more often lucky than any one of them.

    It is 1 if they all err on the same subjects, and their number if they err independently. With it, Bonferroni's
    correction is the max-t test (Hothorn et al., 2008).
    """
    residuals = np.array([np.r_[replace(counts, hits=own).residuals, 1e-9] for own in hits])  # a perfect one has none
    residuals /= np.linalg.norm(residuals, axis=1, keepdims=True)
    factor = np.linalg.qr(np.unique(residuals, axis=0).T, mode="r")
    draws = np.random.default_rng(0).normal(size=(_NORMAL_DRAWS, len(factor))) @ factor
    lucky = draws > np.quantile(draws.max(axis=1), 0.975)
    return float(lucky.any(axis=1).mean() / lucky.mean())


class Bootstrap:
    """Draws of the subjects that these counts are of."""

    def __init__(self, counts: SubjectCounts) -> None:
        self._counts, subjects = counts, len(counts.clips)
        self._drawn = (
            np.random.default_rng(0).multinomial(subjects, [1 / subjects] * subjects, BOOTSTRAP_DRAWS).astype(float)
        )
        self._clips = np.maximum(self._drawn @ counts.clips, 1e-12)

    def scores(self, hits: np.ndarray) -> np.ndarray:
        """Gives, for each draw, what ranks a candidate with these hits on the drawn subjects."""
        return (self._drawn @ hits / self._clips).sum(axis=1)

    def score_on_the_others(self, hits: np.ndarray, winners: np.ndarray) -> float:
        """`hits` has those of each candidate, and `winners` the candidate that each draw chose."""
        wins = np.zeros(hits.shape[:2])
        np.add.at(wins, winners, self._drawn == 0)
        wins[:, wins.sum(axis=0) == 0] = 1  # a lone subject is in every draw, so nothing speaks for any candidate
        return replace(self._counts, hits=np.einsum("ks,ksc->sc", wins / wins.sum(axis=0), hits)).score
