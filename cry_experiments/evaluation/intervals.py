"""UAR with a 95% interval that resamples subjects."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

DRAWS = 2000
# Folds share training rows, so their errors are correlated. Set with benchmarks/false_verdicts.py.
WIDENING = 1.2


class Estimate(NamedTuple):
    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.value:.3f} (95% interval {self.low:.3f} to {self.high:.3f})"

    def metrics(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


@dataclass(frozen=True)
class Tally:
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


def uar_interval(tally: Tally) -> Estimate:
    """A Bayesian bootstrap with one imaginary subject per class: all wrong for the lower end, all right for the upper.

    Without that subject, a class that rests on two lucky infants would seem certain.
    """
    clips, hits, imaginary = _draw(tally.clips, tally.hits)
    low = np.quantile((hits / (clips + imaginary)).mean(axis=1), 0.025)
    high = np.quantile(((hits + imaginary) / (clips + imaginary)).mean(axis=1), 0.975)
    return _widened(tally.uar, low, high, floor=0)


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
