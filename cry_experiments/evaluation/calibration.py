"""How far a model's probabilities can be trusted, as learnt from its out-of-fold predictions.

Temperature scaling changes how sure a model sounds, and never what it answers. A `Reliability` table then says how
often answers like a given one were right on unseen subjects.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, log_softmax, softmax

from cry_experiments.evaluation.intervals import FEW_SUBJECTS
from cry_experiments.evaluation.predictions import classes_of

TOSS_UP = 0.6
"""An answer with no higher probability is too close to call."""
_CLEAR = 0.8
"""Answers above this probability have a separate band."""
_MIN_PROBABILITY = 1e-300
_MIN_POSSIBLE_LOGIT = -690
"""Just above the logarithm of `_MIN_PROBABILITY`. A class below it is one that the fit never saw."""


def fit_temperature(out_of_fold: pd.DataFrame) -> float:
    """Return the temperature that minimises the log loss, with every class weighted equally."""
    classes = classes_of(out_of_fold)
    logits = _logits(out_of_fold)
    truth = out_of_fold["label"].map(classes.index).to_numpy()
    weights = 1 / np.bincount(truth)[truth]
    # Platt's smoothing: without it, a few clips that are all right would drive every probability to 0 or 1.
    smoothing = 1 / (len(truth) + 2)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / np.exp(log_temperature), axis=1)
        true_log_p = log_p[np.arange(len(truth)), truth]
        mean_log_p = np.average(log_p, axis=1, weights=logits > _MIN_POSSIBLE_LOGIT)
        return -np.average((1 - smoothing) * true_log_p + smoothing * mean_log_p, weights=weights)

    best = minimize_scalar(loss, bounds=(np.log(0.01), np.log(1000)), method="bounded")
    return float(np.exp(best.x))


def apply_temperature(predictions: pd.DataFrame, temperature: float | np.ndarray) -> pd.DataFrame:
    """Return the predictions with their probabilities at this temperature, as the stored model would give them."""
    columns = [f"p_{name}" for name in classes_of(predictions)]
    scaled = softmax(_logits(predictions) / temperature, axis=1)
    return predictions.assign(**dict(zip(columns, scaled.T, strict=True)))


@dataclass(frozen=True)
class Reliability:
    """A reliability table: out-of-fold answers, counted by the class answered, its probability and the true class.

    Each field has an entry for each class that is answered. A model of format 3 has only the first two. In the
    methods, `answered` is the position of the class that was answered, and `probability` is that class's.

    Attributes:
        edges: The probabilities that divide the class's answers into bands.
        counts: By band and true class. Each subject counts once, shared out among its clips. Format 3 counted clips.
        subjects: By band, how many subjects got such an answer.
        effective_subjects: By band, how many subjects of equal weight would be as much evidence (Kish's sample size).
        toss_ups: The probability up to which the answer is a toss-up.
    """

    edges: list[list[float]]
    counts: list[list[list[float]]]
    subjects: list[list[int]] | None = None
    effective_subjects: list[list[float]] | None = None
    toss_ups: list[float] | None = None

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: Sequence[str]) -> Self:
        """Count these out-of-fold predictions."""
        weighted = predictions.assign(weight=1 / predictions.groupby("group")["group"].transform("size"))
        edges = []
        counts = []
        subjects = []
        effective_subjects = []
        toss_ups = []
        for name in classes:
            answers = weighted[weighted["predicted"] == name]
            toss_up = _find_toss_up(answers, name)
            class_edges = sorted({toss_up, TOSS_UP, _CLEAR})
            band_numbers = np.searchsorted(class_edges, answers[f"p_{name}"])
            bands = [answers[band_numbers == number] for number in range(len(class_edges) + 1)]

            edges.append(class_edges)
            counts.append([_weight_by_true_class(band, classes) for band in bands])
            subjects.append([band["group"].nunique() for band in bands])
            effective_subjects.append([_count_effective_subjects(band) for band in bands])
            toss_ups.append(toss_up)
        return cls(edges, counts, subjects, effective_subjects, toss_ups)

    @property
    def class_sizes(self) -> np.ndarray:
        """The total count of each true class."""
        return np.concatenate(self.counts).sum(axis=0)

    def band(self, answered: int, probability: float) -> int:
        """Return the number of the band that such an answer falls in."""
        return int(np.searchsorted(self.edges[answered], probability))

    def is_toss_up(self, answered: int, probability: float) -> bool:
        """Return whether such an answer is too close to call."""
        limit = self.toss_ups[answered] if self.toss_ups else TOSS_UP
        return probability <= limit

    def is_known(self, answered: int, probability: float) -> bool:
        """Return whether a share can be given for such an answer: it is no toss-up, and enough subjects got one."""
        band = self.band(answered, probability)
        tested = self.subjects[answered][band] if self.subjects else sum(self.counts[answered][band])
        return tested >= FEW_SUBJECTS and not self.is_toss_up(answered, probability)

    def is_unsure(self, answered: int, probability: float) -> bool:
        """Return whether such an answer is a toss-up, was given to too few subjects, or didn't beat a guess on them."""
        if not self.is_known(answered, probability):
            return True
        return not SimilarAnswers.of(self, answered, probability).beats_guessing

    def how_often_right(
        self, answers: np.ndarray, probabilities: np.ndarray, positive: int = 0, prevalence: float | None = None
    ) -> np.ndarray:
        """Return, for each answer, how often similar ones were right, or NaN where that isn't known.

        `answers` and `positive` are positions of classes. With a `prevalence`, the counts are reweighted to a
        population in which the positive class has that share.
        """
        sizes = self.class_sizes
        weights = np.ones(len(sizes))
        if prevalence:
            weights[:] = (1 - prevalence) / (sizes.sum() - sizes[positive] or 1)
            weights[positive] = prevalence / (sizes[positive] or 1)

        shares = np.full(len(answers), np.nan)
        for row, answered in enumerate(answers):
            probability = probabilities[row, answered]
            if self.is_known(answered, probability):
                counts = weights * self.counts[answered][self.band(answered, probability)]
                shares[row] = counts[answered] / counts.sum()
        return shares


@dataclass(frozen=True)
class SimilarAnswers:
    """The out-of-fold answers of one class, at about one probability: one band of a `Reliability`."""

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
        """Return the band of such an answer. `answered` is the class's position."""
        band = reliability.band(answered, probability)
        counts = reliability.counts[answered][band]
        sizes = reliability.class_sizes
        return cls(
            right=counts[answered] / (sum(counts) or 1),
            size=reliability.effective_subjects[answered][band] if reliability.effective_subjects else sum(counts),
            subjects=reliability.subjects[answered][band] if reliability.subjects else None,
            class_share=float(sizes[answered] / sizes.sum()),
        )

    @property
    def beats_guessing(self) -> bool:
        """Whether their share of right answers is above the class's share, by Jeffreys' one-sided 95% interval."""
        hits = self.right * self.size
        return hits > 0 and bool(betaincinv(hits + 0.5, self.size - hits + 0.5, 0.05) > self.class_share)


def _logits(predictions: pd.DataFrame) -> np.ndarray:
    probabilities = predictions[[f"p_{name}" for name in classes_of(predictions)]].to_numpy()
    return np.log(probabilities.clip(min=_MIN_PROBABILITY))


def _find_toss_up(answers: pd.DataFrame, name: str) -> float:
    """Return the probability up to which an answer of this class is a toss-up.

    A screening threshold answers a class on purpose at long odds. Its toss-ups then lie as near to that threshold, in
    odds, as `TOSS_UP` does to one half.
    """
    lowest = answers[f"p_{name}"].min()
    if "threshold" in answers and lowest < 0.5:
        odds = lowest / (1 - lowest) * TOSS_UP / (1 - TOSS_UP)
        return float(odds / (1 + odds))
    return TOSS_UP


def _weight_by_true_class(band: pd.DataFrame, classes: Sequence[str]) -> list[float]:
    return [float(band["weight"][band["label"] == name].sum()) for name in classes]


def _count_effective_subjects(band: pd.DataFrame) -> float:
    weights = band.groupby("group")["weight"].sum()
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0.0
