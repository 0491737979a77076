"""A pruned decision tree."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.classic._trees import TreeModel, trees_to_arrays


class Tree(TreeModel):
    """One decision tree, with cost-complexity pruning."""

    search_space: ClassVar = {
        "ccp_alpha": Range(low=1e-3, high=0.2, log=True),
        "min_samples_leaf": Range(low=1, high=20, log=True),
    }

    ccp_alpha: float = Field(0.02, ge=0)

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows = data.train
        n_features = rows.features.shape[1]
        tree = self.make_tree(context.seed)
        tree.fit(rows.features, rows.labels, sample_weight=data.class_weights[rows.labels])
        return trees_to_arrays([tree], [np.arange(n_features)], n_features)


MODEL = Tree
