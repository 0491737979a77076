"""Nested random subsets of the groups that a fold trains on."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.splitting.folds import Folds

_GROUPS_PER_CLASS = 2
"""A model may set one aside to validate on."""
_FEWEST_GROUPS = 3


@dataclass(frozen=True)
class NestedSubsets:
    folds: Folds
    fold: int
    order: pd.Index
    """The fold's training groups. A subset is the first so many."""
    fewest: int
    """The size of the smallest subset that can be trained on."""

    @classmethod
    def drawn(cls, folds: Folds, fold: int, rng: np.random.Generator) -> Self:
        """Each subset has the classes in about their usual shares. Numeric labels aren't stratified."""
        training = folds.training(fold)
        strata = np.zeros(len(training)) if training["label"].dtype.kind == "f" else training["label"]
        present = pd.crosstab(training["split_group"], strata) > 0
        present = present.iloc[rng.permutation(len(present)), present.sum().to_numpy().argsort(kind="stable")]
        needed = (present & (present.cumsum() <= _GROUPS_PER_CLASS)).any(axis="columns")
        by_rarest_class = present.groupby(present.idxmax(axis="columns"))
        place = (by_rarest_class.cumcount() + 0.5) / by_rarest_class.transform("size")
        order = place.mask(needed, 0).sort_values(kind="stable").index
        return cls(folds, fold, order, max(int(needed.sum()), _FEWEST_GROUPS))

    def first(self, groups: int) -> Folds:
        """Gives folds in which this fold holds out the same clips as ever, and trains on so many groups."""
        training = self.folds.training(self.fold)
        left_out = training.index[training["split_group"].isin(self.order[groups:])]
        return replace(self.folds, clips=self.folds.clips.drop(left_out))
