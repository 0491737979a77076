"""One temperature, which changes how sure a model sounds and never what it answers."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import minimize_scalar
from scipy.special import betaincinv, log_softmax, softmax

from cry_experiments.evaluation.intervals import FEW_SUBJECTS
from cry_experiments.evaluation.predictions import classes_of


def apply_temperature(predictions: pd.DataFrame, temperature: float | np.ndarray) -> pd.DataFrame:
    """Gives the predictions with the probabilities that the stored model would give."""
    columns = [f"p_{name}" for name in classes_of(predictions)]
    scaled = softmax(np.log(predictions[columns].to_numpy().clip(min=1e-300)) / temperature, axis=1)
    return predictions.assign(**dict(zip(columns, scaled.T, strict=True)))


def fit_temperature(out_of_fold: pd.DataFrame) -> float:
    """Minimises the log loss with every class weighted equally."""
    classes = classes_of(out_of_fold)
    logits = np.log(out_of_fold[[f"p_{name}" for name in classes]].to_numpy().clip(min=1e-300))
    truth = out_of_fold["label"].map(classes.index).to_numpy()
    weights = 1 / np.bincount(truth)[truth]
    # Platt's smoothing: without it, a few clips that are all right would drive every probability to 0 or 1.
    doubt = 1 / (len(truth) + 2)

    def loss(log_temperature: float) -> float:
        log_p = log_softmax(logits / np.exp(log_temperature), axis=1)
        possible = np.average(log_p, axis=1, weights=logits > -690)
        return -np.average((1 - doubt) * log_p[np.arange(len(truth)), truth] + doubt * possible, weights=weights)

    return float(np.exp(minimize_scalar(loss, bounds=(np.log(0.01), np.log(1000)), method="bounded").x))


TOSS_UP = 0.6
"""An answer with no higher probability is too close to call."""
_CLEAR = 0.8
"""Above this probability, answers have a band of their own."""


@dataclass(frozen=True)
class Reliability:
    """Out-of-fold answers, counted by the class that was answered, its probability, and the true class.

    Each field has an entry for each class that is answered. A model of format 3 has only the first two.
    """

    edges: list[list[float]]
    """The probabilities that part its bands."""
    counts: list[list[list[float]]]
    """By band and true class. Each subject counts once, shared out among its clips. Format 3 counted clips."""
    subjects: list[list[int]] | None = None
    """By band, how many subjects got such an answer."""
    effective_subjects: list[list[float]] | None = None
    """By band, how many subjects of equal weight would be as much evidence: Kish's effective sample size."""
    toss_ups: list[float] | None = None
    """The probability up to which the answer is a toss-up."""

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: Sequence[str]) -> Self:
        weighted = predictions.assign(weight=1 / predictions.groupby("group")["group"].transform("size"))
        edges, counts, subjects, effective_subjects, toss_ups = [], [], [], [], []
        for name in classes:
            answers = weighted[weighted["predicted"] == name]
            toss_ups.append(_toss_up(answers, name))
            edges.append(sorted({toss_ups[-1], TOSS_UP, _CLEAR}))
            band_of_answer = np.searchsorted(edges[-1], answers[f"p_{name}"])
            bands = [answers[band_of_answer == band] for band in range(len(edges[-1]) + 1)]
            counts.append([[float(band["weight"][band["label"] == true].sum()) for true in classes] for band in bands])
            subjects.append([band["group"].nunique() for band in bands])
            effective_subjects.append([_effective_subjects(band) for band in bands])
        return cls(edges, counts, subjects, effective_subjects, toss_ups)

    @property
    def class_sizes(self) -> np.ndarray:
        return np.concatenate(self.counts).sum(axis=0)

    def band(self, answered: int, probability: float) -> int:
        return int(np.searchsorted(self.edges[answered], probability))

    def is_toss_up(self, answered: int, probability: float) -> bool:
        return probability <= (self.toss_ups[answered] if self.toss_ups else TOSS_UP)

    def is_known(self, answered: int, probability: float) -> bool:
        """Whether a share can be given for such an answer: it is no toss-up, and enough subjects got one."""
        band = self.band(answered, probability)
        tested = self.subjects[answered][band] if self.subjects else sum(self.counts[answered][band])
        return tested >= FEW_SUBJECTS and not self.is_toss_up(answered, probability)

    def __call__(self, answered: np.ndarray, probabilities: np.ndarray, prevalence: dict[int, float]) -> np.ndarray:
        """Gives how often each answer's like were right, or NaN where that isn't known.

        It takes the classes' positions. `prevalence` may give one class's share in another population.
        """
        sizes = self.class_sizes
        weights = np.ones(len(sizes))
        for positive, share in prevalence.items():
            weights[:] = (1 - share) / (sizes.sum() - sizes[positive] or 1)
            weights[positive] = share / (sizes[positive] or 1)
        shares = np.full(len(answered), np.nan)
        for row, code in enumerate(answered):
            probability = probabilities[row, code]
            if self.is_known(code, probability):
                alike = weights * self.counts[code][self.band(code, probability)]
                shares[row] = alike[code] / alike.sum()
        return shares


def _toss_up(answers: pd.DataFrame, name: str) -> float:
    """A screening threshold answers a class on purpose at long odds. Its toss-ups lie as near to that threshold."""
    lowest = answers[f"p_{name}"].min()
    if "threshold" not in answers or not lowest < 0.5:
        return TOSS_UP
    odds = lowest / (1 - lowest) * TOSS_UP / (1 - TOSS_UP)
    return float(odds / (1 + odds))


def _effective_subjects(band: pd.DataFrame) -> float:
    weights = band.groupby("group")["weight"].sum()
    return float(weights.sum() ** 2 / (weights**2).sum()) if len(weights) else 0.0


@dataclass(frozen=True)
class SimilarAnswers:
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
    def beats_guessing(self) -> bool:
        """Whether their share of right answers is above the class's share, by Jeffreys' one-sided 95% interval."""
        hits = self.right * self.size
        return hits > 0 and bool(betaincinv(hits + 0.5, self.size - hits + 0.5, 0.05) > self.class_share)


def is_unsure(reliability: Reliability, answered: int, probability: float) -> bool:
    """Whether an answer is a toss-up, was given to too few unseen subjects, or didn't beat a guess on them.

    `answered` is the position of the class that was answered, and `probability` is that class's.
    """
    if not reliability.is_known(answered, probability):
        return True
    return not SimilarAnswers.of(reliability, answered, probability).beats_guessing
