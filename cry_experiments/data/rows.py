"""What a learner is given."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from cry_experiments.common.text import sorted_names


class FeatureRows(Protocol):
    """A matrix, or anything else that gives a fresh copy of some of its rows."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


@dataclass(frozen=True)
class Rows:
    features: np.ndarray
    labels: np.ndarray
    """Positions in `classes`."""
    groups: np.ndarray
    """Rows that share a group belong on one side of any further split."""
    classes: tuple[str, ...]
    values: np.ndarray | None = None
    """A numeric target, which is then what a model learns."""
    augmented: np.ndarray | None = None
    """Marks the rows that are altered copies of others."""

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: tuple[str, ...] = ()) -> Self:
        classes = classes or tuple(sorted_names(labels))
        return cls(features, np.array([classes.index(label) for label in labels]), groups, classes)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, **{name: values[chosen] for name, values in self.arrays.items()})

    @property
    def arrays(self) -> dict[str, Any]:
        """Those of its fields that have a value for each row."""
        return {name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)}

    def counts(self) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(self.classes))


def block_slices(rows: int, size: int = 64) -> list[slice]:
    """Slices that cover so many rows, small enough for temporary arrays to stay in the processor's cache."""
    return [slice(first, first + size) for first in range(0, rows, size)]
