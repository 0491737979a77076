"""95% intervals that resample subjects: for a UAR, a difference of two, and the best of many."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

DRAWS = 2000
# Folds share training rows, so their errors are correlated. Set with benchmarks/false_verdicts.py.
WIDENING = 1.3


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% interval {self.low:.3f} to {self.high:.3f})"

    def metrics(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


@dataclass(frozen=True)
class SubjectCounts:
    """Clips, and clips answered rightly, for each subject (row) and class (column)."""

    clips: np.ndarray
    hits: np.ndarray

    @classmethod
    def of(cls, predictions: pd.DataFrame) -> Self:
        group, groups = pd.factorize(predictions["group"], sort=True)
        label, labels = pd.factorize(predictions["label"].str.casefold(), sort=True)
        clips, hits = np.zeros((2, len(groups), len(labels)))
        np.add.at(clips, (group, label), 1)
        np.add.at(hits, (group, label), (predictions["label"] == predictions["predicted"]).to_numpy(float))
        return cls(clips, hits)

    @property
    def uar(self) -> float:
        return float((self.hits.sum(axis=0) / self.clips.sum(axis=0)).mean())


def uar_interval(subject_counts: SubjectCounts) -> Estimate:
    """A Bayesian bootstrap with one imaginary subject per class: all wrong for the lower end, all right for the upper.

    Without that subject, a class that rests on two lucky infants would seem certain.
    """
    clips, hits, imaginary = _draw(subject_counts.clips, subject_counts.hits)
    low = np.quantile((hits / (clips + imaginary)).mean(axis=1), 0.025)
    high = np.quantile(((hits + imaginary) / (clips + imaginary)).mean(axis=1), 0.975)
    return _widened(subject_counts.uar, low, high, floor=0)


def difference_interval(subject_counts: SubjectCounts, reference: SubjectCounts) -> Estimate:
    """One run's UAR less another's on the same clips. Each draw weights the subjects alike for both."""
    clips, gained, _ = _draw(subject_counts.clips, subject_counts.hits - reference.hits)
    difference = subject_counts.uar - reference.uar
    # The bootstrap's spread is too small for few subjects, by about the ratio of Student's t to the normal.
    freedom = max(len(subject_counts.clips) - 1, 1)
    few = stdtrit(freedom, 0.975) / ndtri(0.975) * np.sqrt((freedom + 2) / freedom)
    low, high = difference + few * (np.quantile((gained / clips).mean(axis=1), [0.025, 0.975]) - difference)
    return _widened(difference, low, high, floor=-1)


def corrected_interval(chosen: SubjectCounts, rivals: Sequence[SubjectCounts]) -> Estimate:
    """The UAR of `chosen`, less the optimism of having picked it over the rivals that it beat.

    Bootstrap bias correction (Tsamardinos et al., 2018): draw subjects, pick the best candidate on them, and score it
    on the others. Those scores are pooled over the draws, so that draws which lack a rare class don't drop it.
    """
    hits = np.stack([subject_counts.hits for subject_counts in (chosen, *rivals) if subject_counts.uar <= chosen.uar])
    subjects = len(chosen.clips)
    drawn = np.random.default_rng(0).multinomial(subjects, np.full(subjects, 1 / subjects), DRAWS).astype(float)
    drawn_clips = np.maximum(drawn @ chosen.clips, 1)
    winners = np.argmax([(drawn @ candidate / drawn_clips).sum(axis=1) for candidate in hits], axis=0)
    left_out = drawn == 0
    wins = np.stack([left_out[winners == candidate].sum(axis=0) for candidate in range(len(hits))])
    expected_hits = np.einsum("ks,ksc->sc", wins / wins.sum(axis=0), hits)
    optimism = max(chosen.uar - SubjectCounts(chosen.clips, expected_hits).uar, 0)
    return Estimate(*(max(end - optimism, 0) for end in uar_interval(chosen)))


def _draw(clips: np.ndarray, hits: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For each draw and class: reweighted clips and hits, and the clips of an imaginary subject of the usual size."""
    rng = np.random.default_rng(0)
    weights = rng.standard_exponential((DRAWS, len(clips)), np.float32)
    usual_size = clips.sum(axis=0) / (clips > 0).sum(axis=0)
    imaginary = rng.standard_exponential((DRAWS, clips.shape[1])) * usual_size
    return weights @ clips.astype(np.float32), weights @ hits.astype(np.float32), imaginary


def _widened(value: float, low: float, high: float, floor: float) -> Estimate:
    low, high = (value + WIDENING * (float(end) - value) for end in (min(low, value), max(high, value)))
    return Estimate(value, max(low, floor), min(high, 1.0))
