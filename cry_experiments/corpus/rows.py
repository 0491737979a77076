"""What a learner is given."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np


class FeatureRows(Protocol):
    """A matrix, or anything else that gives a fresh copy of some of its rows."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Rows:
    features: np.ndarray
    labels: np.ndarray
    """Positions in `classes`."""
    units: np.ndarray
    """Rows that share a unit belong on one side of any further split."""
    classes: tuple[str, ...]

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, units: np.ndarray, classes: tuple[str, ...] = ()) -> Self:
        classes = classes or tuple(sorted(set(labels), key=str.casefold))
        return cls(features, np.array([classes.index(label) for label in labels]), units, classes)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, features=self.features[chosen], labels=self.labels[chosen], units=self.units[chosen])

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))


def in_blocks(rows: int, size: int = 64) -> list[slice]:
    """Slices that cover so many rows, small enough for temporary arrays to stay in the processor's cache."""
    return [slice(first, first + size) for first in range(0, rows, size)]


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
