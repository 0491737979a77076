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
        subjects: Each row's subject, if the label belongs to it. Every subject must then count alike, so whatever
            learns takes either `weights` or the `resampled` rows.
    """

    features: np.ndarray
    labels: np.ndarray
    groups: np.ndarray
    classes: tuple[str, ...]
    values: np.ndarray | None = None
    augmented: np.ndarray | None = None
    subjects: np.ndarray | None = None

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

    @property
    def weights(self) -> np.ndarray | None:
        """The weights that give all `subjects` the same total, or None if the rows need none."""
        return None if self.subjects is None else subject_weights(self.subjects)

    def resampled(self) -> Self:
        """Return about as many rows, with the same number from each of the `subjects`. It stands in for `weights`.

        A subject's rows are taken at even steps, so some are left out if it has many, and repeated if it has few.
        """
        if self.subjects is None or self.weights is None:
            return self
        _, codes, sizes = np.unique(self.subjects, return_inverse=True, return_counts=True)
        count = round(sizes.mean())
        starts = sizes.cumsum() - sizes
        steps = np.outer(sizes, np.arange(count) + 0.5) // count
        positions = codes.argsort(kind="stable")[starts[:, None] + steps.astype(int)]
        return self[np.sort(positions, axis=None)]

    def counts(self) -> np.ndarray:
        """Return the number of rows in each class."""
        return np.bincount(self.labels, minlength=len(self.classes))

    def weighted_counts(self) -> np.ndarray:
        """Return the sum of the rows' `weights` in each class."""
        return np.bincount(self.labels, self.weights, minlength=len(self.classes))

    def sample_weight(self, class_weights: np.ndarray) -> np.ndarray:
        """Return each row's weight in a loss: its class's, times any of its own."""
        weights = self.weights
        return class_weights[self.labels] if weights is None else class_weights[self.labels] * weights


class FeatureRows(Protocol):
    """A matrix, or anything else that returns a new array of the rows that it is indexed with."""

    def __getitem__(self, rows: np.ndarray, /) -> np.ndarray: ...


def subject_weights(subjects: np.ndarray) -> np.ndarray | None:
    """Return a weight for each row that gives all subjects the same total, or None if they have as many rows each.

    The median subject's rows weigh 1 each, so more rows of one subject don't weaken a model's penalty.
    """
    _, codes, sizes = np.unique(subjects, return_inverse=True, return_counts=True)
    return (np.median(sizes) / sizes)[codes] if len(set(sizes)) > 1 else None


def block_slices(rows: int, size: int = 64) -> list[slice]:
    """Return slices that cover so many rows, small enough for temporary arrays to stay in the processor's cache."""
    return [slice(first, first + size) for first in range(0, rows, size)]
