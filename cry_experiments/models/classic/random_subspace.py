"""The random subspace method (Ho, 1998): trees that each see all rows and some of the features."""

from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.ensemble import BaggingClassifier

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Range, TrainingData, Weights
from cry_experiments.models.classic._trees import TreeModel, trees_to_arrays


class RandomSubspace(TreeModel):
    """scikit-learn's BaggingClassifier over decision trees, drawing features and no rows."""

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
        rows = data.train
        n_features = rows.features.shape[1]
        share = self.resolved(len(rows), n_features).get("subspace", self.subspace)
        size = int(np.clip(round(share * n_features), 1, n_features))

        # The class weights go to the trees. Given sample weights, the ensemble would draw rows by them.
        tree = self.make_tree(context.seed).set_params(class_weight=dict(enumerate(data.class_weights)))
        ensemble = BaggingClassifier(tree, self.trees, max_features=size, bootstrap=False, random_state=context.seed)
        ensemble.fit(rows.features, rows.labels)
        return trees_to_arrays(ensemble.estimators_, ensemble.estimators_features_, n_features)


MODEL = RandomSubspace
