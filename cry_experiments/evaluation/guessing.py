"""Whether answers like a given one were better than a guess on unseen subjects."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import betaincinv

from cry_experiments.evaluation.reliability import Reliability


@dataclass(frozen=True)
class LikeAnswers:
    """The out-of-fold answers of one class, at about one probability."""

    right: int
    clips: int
    class_share: float
    """Of all out-of-fold clips: how often that answer is right if it is given without listening."""

    @classmethod
    def of(cls, reliability: Reliability, answered: int, probability: float) -> Self:
        """`answered` is the class's position."""
        alike = reliability.counts[answered][np.searchsorted(reliability.edges[answered], probability)]
        clips = np.concatenate(reliability.counts).sum(axis=0)
        return cls(alike[answered], sum(alike), float(clips[answered] / clips.sum()))

    @property
    def beat_a_guess(self) -> bool:
        """Whether the exact 95% interval of their share of right answers lies above the class's share."""
        return self.right > 0 and bool(betaincinv(self.right, self.clips - self.right + 1, 0.025) > self.class_share)
