"""The random subspace method (Ho, 1998): trees that each see all rows and some of the features."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.ensemble import BaggingClassifier

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.classic._trees import Trees, as_arrays


class RandomSubspace(Trees):
    search_space: ClassVar = {
        "subspace": Range(low=0.01, high=0.5, log=True),
        "min_samples_leaf": Range(low=1, high=20, log=True),
    }

    trees: PositiveInt = 50
    subspace: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = Field(
        "auto", description="A share of the features. auto: twice the root of their number"
    )

    def automatic(self, rows: int, features: int) -> dict[str, Any]:
        return {"subspace": min(2 / features**0.5, 1)}

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows, width = data.train, data.train.features.shape[1]
        size = np.clip(round(self.resolved(len(rows), width).get("subspace", self.subspace) * width), 1, width)
        # With weights of its own, the ensemble would draw rows by them.
        tree = self.tree(context.seed).set_params(class_weight=dict(enumerate(data.class_weights)))
        ensemble = BaggingClassifier(
            tree, self.trees, max_features=int(size), bootstrap=False, random_state=context.seed
        )
        ensemble.fit(rows.features, rows.labels)
        return as_arrays(ensemble.estimators_, ensemble.estimators_features_, width)


MODEL = RandomSubspace
