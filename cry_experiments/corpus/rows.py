"""What a learner is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np


@dataclass(frozen=True)
class Rows:
    features: np.ndarray
    labels: np.ndarray
    """Positions in `classes`."""
    units: np.ndarray
    """Rows that share a unit belong on one side of any further split."""
    classes: tuple[str, ...]

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, units: np.ndarray) -> Self:
        classes = tuple(sorted(set(labels), key=str.casefold))
        return cls(features, np.array([classes.index(label) for label in labels]), units, classes)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray) -> Self:
        return replace(self, features=self.features[chosen], labels=self.labels[chosen], units=self.units[chosen])

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))


class Epoch(NamedTuple):
    number: int
    """From 1 to `of`. A model without epochs reports 1 of 1."""
    of: int
    metrics: Mapping[str, float]


Observer = Callable[[Epoch], None]


def ignore(*_: object) -> None:
    """An observer that does nothing."""


@dataclass(frozen=True)
class Job:
    """The circumstances of one fit."""

    seed: int = 0
    device: str = "cpu"
    observer: Observer = ignore
