"""The detector's precision and recall, and the true crying time, from the random sample that raters heard.

The sample has two strata: stretches in which crying was found, and the others. Each gives the share of its seconds in
which a cry was heard, and is weighted by all of its seconds, heard or not.

A share has Clopper and Pearson's interval at its effective sample size, so it has a width even if no error was seen.
The two are joined by drawing from the beta distributions behind their ends (melded intervals).
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cry_experiments.data.agreement import effective_sample_size
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.raters import find_standing
from cry_experiments.data.stretches import Stretches
from cry_experiments.evaluation.intervals import Estimate

_DRAWS = 20_000
_TINY = 1e-9
_MIN_DEGREES_OF_FREEDOM = 4
"""The figures are about the recordings at hand, so two infants must not make an interval useless."""


class _Share(NamedTuple):
    """The share of a stratum's seconds that is crying, and draws for each end of its interval."""

    value: float
    low: np.ndarray
    high: np.ndarray


@dataclass(frozen=True)
class HeardSample:
    """What the random sample says so far. A value is NaN until it has stretches of the kinds that it needs.

    Attributes:
        heard: How many stretches count: those before the first one that nobody has heard.
        unsure: How many of them no rater was sure of. The intervals allow for either answer.
        precision: The share of the found time that is crying.
        recall: The share of the crying time that was found.
        crying_seconds: The crying time, corrected for both.
    """

    heard: int
    unsure: int
    precision: Estimate
    recall: Estimate
    crying_seconds: Estimate

    @classmethod
    def of(cls, stretches: Stretches, ratings: pd.DataFrame) -> Self:
        # After a gap, what was heard is no longer random: it may have been heard for being doubtful.
        sample = stretches.queue.iloc[: stretches.sample]
        sample = sample[np.logical_and.accumulate(sample.index.isin(ratings["item"]))]
        # Where raters disagree, each has an equal say. Leaving those out would leave out the hard cases.
        standing = find_standing(ratings)
        sample = sample.assign(
            crying=(standing["answer"] != NO_CRY).groupby(standing["item"]).mean().reindex(sample.index)
        )

        rng = np.random.default_rng(0)
        right = _estimate_share(sample[sample["found"]], rng)
        hits = _to_seconds(right, stretches.found_seconds)
        misses = _to_seconds(_estimate_share(sample[~sample["found"]], rng), stretches.other_seconds)
        with np.errstate(invalid="ignore"):
            recall = _summarise(
                np.divide(hits.value, hits.value + misses.value),
                np.nan_to_num(hits.low / (hits.low + misses.high), nan=0),
                np.nan_to_num(hits.high / (hits.high + misses.low), nan=1),
            )
        crying = _summarise(hits.value + misses.value, hits.low + misses.low, hits.high + misses.high)
        return cls(len(sample), int(sample["crying"].isna().sum()), _summarise(*right), recall, crying)


def _estimate_share(stratum: pd.DataFrame, rng: np.random.Generator) -> _Share:
    if stratum["crying"].isna().all():
        return _Share(np.nan, np.zeros(_DRAWS), np.ones(_DRAWS))
    seconds = (stratum["end"] - stratum["start"]).to_numpy()
    subjects = stratum["subject"].mask(stratum["subject"] == "", stratum["file"]).to_numpy()
    is_sure = stratum["crying"].notna().to_numpy()

    def draw(crying: np.ndarray, added_hits: int, added_misses: int) -> np.ndarray:
        size = effective_sample_size(crying, seconds, subjects, _MIN_DEGREES_OF_FREEDOM)
        hits = size * np.average(crying, weights=seconds)
        return rng.beta(max(hits + added_hits, _TINY), max(size - hits + added_misses, _TINY), _DRAWS)

    return _Share(
        float(np.average(stratum["crying"][is_sure], weights=seconds[is_sure])),
        draw(stratum["crying"].fillna(0).to_numpy(), added_hits=0, added_misses=1),
        draw(stratum["crying"].fillna(1).to_numpy(), added_hits=1, added_misses=0),
    )


def _to_seconds(share: _Share, seconds: float) -> _Share:
    return _Share(share.value * seconds if seconds else 0, share.low * seconds, share.high * seconds)


def _summarise(value: float, low: np.ndarray, high: np.ndarray) -> Estimate:
    return Estimate(float(value), float(np.quantile(low, 0.025)), float(np.quantile(high, 0.975)))
