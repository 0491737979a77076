"""Nested random subsets of the groups that a fold trains on, for a learning curve."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.data.labels import is_numeric
from cry_experiments.splitting.folds import Folds

_MIN_GROUPS_PER_CLASS = 2
"""A model may set one aside to validate on."""
_MIN_GROUPS = 3


@dataclass(frozen=True)
class NestedSubsets:
    """A random order of one fold's training groups. A subset is the first so many, and so holds each smaller one.

    Attributes:
        folds: All folds.
        fold: The fold whose training groups these are.
        order: The groups.
        fewest: The size of the smallest subset that can be trained on.
    """

    folds: Folds
    fold: int
    order: pd.Index
    fewest: int

    @classmethod
    def drawn(cls, folds: Folds, fold: int, rng: np.random.Generator) -> Self:
        """Draw an order in which each subset has the classes in about their usual shares.

        Numeric labels aren't stratified.
        """
        training = folds.training(fold)
        strata = np.zeros(len(training)) if is_numeric(training["label"]) else training["label"]
        has_class = pd.crosstab(training["split_group"], strata) > 0
        rarest_first = has_class.sum().to_numpy().argsort(kind="stable")
        has_class = has_class.iloc[rng.permutation(len(has_class)), rarest_first]

        # The first groups of each class go to the front. The others are spread evenly, by their rarest class.
        is_needed = (has_class & (has_class.cumsum() <= _MIN_GROUPS_PER_CLASS)).any(axis="columns")
        by_rarest_class = has_class.groupby(has_class.idxmax(axis="columns"))
        position = (by_rarest_class.cumcount() + 0.5) / by_rarest_class.transform("size")
        order = position.mask(is_needed, 0).sort_values(kind="stable").index
        return cls(folds, fold, order, max(int(is_needed.sum()), _MIN_GROUPS))

    def first(self, groups: int) -> Folds:
        """Return folds in which this fold holds out the same clips as ever, and trains on so many groups."""
        training = self.folds.training(self.fold)
        left_out = training.index[training["split_group"].isin(self.order[groups:])]
        return replace(self.folds, clips=self.folds.clips.drop(left_out))
