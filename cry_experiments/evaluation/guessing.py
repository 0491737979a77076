"""Whether answers like a given one were better than a guess on unseen subjects."""

from dataclasses import dataclass
from typing import Self

from scipy.special import betaincinv

from cry_experiments.evaluation.reliability import Reliability


@dataclass(frozen=True)
class LikeAnswers:
    """The out-of-fold answers of one class, at about one probability."""

    right: float
    """The share of them that were right."""
    size: float
    """How many independent answers they come to."""
    subjects: int | None
    """How many subjects got one. None for a model that counted clips."""
    class_share: float
    """How often that answer is right if it is given without listening."""

    @classmethod
    def of(cls, reliability: Reliability, answered: int, probability: float) -> Self:
        """`answered` is the class's position."""
        band, sizes = reliability.band(answered, probability), reliability.class_sizes
        alike = reliability.counts[answered][band]
        return cls(
            right=alike[answered] / (sum(alike) or 1),
            size=reliability.effective_subjects[answered][band] if reliability.effective_subjects else sum(alike),
            subjects=reliability.subjects[answered][band] if reliability.subjects else None,
            class_share=float(sizes[answered] / sizes.sum()),
        )

    @property
    def beat_a_guess(self) -> bool:
        """Whether their share of right answers is above the class's share, by Jeffreys' one-sided 95% interval."""
        hits = self.right * self.size
        return hits > 0 and bool(betaincinv(hits + 0.5, self.size - hits + 0.5, 0.05) > self.class_share)


def is_unsure(reliability: Reliability, answered: int, probability: float) -> bool:
    """Whether an answer is a toss-up, was given to too few unseen subjects, or didn't beat a guess on them.

    `answered` is the position of the class that was answered, and `probability` is that class's.
    """
    if not reliability.is_known(answered, probability):
        return True
    return not LikeAnswers.of(reliability, answered, probability).beat_a_guess
