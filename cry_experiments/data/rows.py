"""`Rows`: the arrays that a model or a selector learns from."""

from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np

from cry_experiments.common.text import sorted_names


@dataclass(frozen=True)
class Rows:
    """Labelled rows of features: scikit-learn's `X`, `y` and `groups` in one object.

    Indexing it with a mask, positions or a slice takes the same rows of each array.

    Attributes:
        features: A row for each clip. For a model of frames, each row is an array of frames.
        labels: Each row's class, as a position in `classes`.
        groups: Rows that share a group belong on one side of any further split.
        classes: The names of all classes, whether or not these rows have each.
        values: In a regression, the numeric target, which a model then learns in place of the `labels`.
        augmented: Marks the rows that are augmented versions of others, or is None.
    """

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    classes: tuple[str, ...]
    values: np.ndarray | None = None
    augmented: np.ndarray | None = None

    @classmethod
    def of(cls, features: np.ndarray, labels: np.ndarray, groups: np.ndarray, classes: tuple[str, ...] = ()) -> Self:
        """Make rows from labels that are names. By default, the classes are those among the labels."""
        classes = classes or tuple(sorted_names(labels))
        return cls(features, np.array([classes.index(label) for label in labels]), groups, classes)

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, chosen: np.ndarray | slice) -> Self:
        return replace(self, **{name: values[chosen] for name, values in self.arrays.items()})

    @property
    def arrays(self) -> dict[str, Any]:
        """The fields that have a value for each row, by name."""
        return {name: values for name, values in vars(self).items() if isinstance(values, np.ndarray)}

    def counts(self) -> np.ndarray:
        """Return the number of rows in each class."""
        return np.bincount(self.labels, minlength=len(self.classes))


class FeatureRows(Protocol):
    """A matrix, or anything else that returns a new array of the rows that it is indexed with."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


def block_slices(rows: int, size: int = 64) -> list[slice]:
    """Return slices that cover so many rows, small enough for temporary arrays to stay in the processor's cache."""
    return [slice(first, first + size) for first in range(0, rows, size)]
