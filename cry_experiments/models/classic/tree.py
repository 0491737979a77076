"""A pruned decision tree."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.classic._trees import Trees, as_arrays


class Tree(Trees):
    search_space: ClassVar = {
        "ccp_alpha": Range(low=1e-3, high=0.2, log=True),
        "min_samples_leaf": Range(low=1, high=20, log=True),
    }

    ccp_alpha: float = Field(0.02, ge=0)

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows, width = data.train, data.train.features.shape[1]
        tree = self.tree(context.seed).fit(rows.features, rows.labels, data.class_weights[rows.labels])
        return as_arrays([tree], [np.arange(width)], width)


MODEL = Tree
