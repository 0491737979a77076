"""Decision trees, stored as plain arrays, which unlike a stored estimator open in any later scikit-learn."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.ensemble import BaggingClassifier
from sklearn.tree import DecisionTreeClassifier

from cry_experiments.common.progress import FitContext
from cry_experiments.models.base import Model, Range, TrainingData, Weights, vote_logits

_LEAF = -1


class TreeModel(Model):
    """A model of one or more decision trees, whose `fit` returns what `_trees_to_arrays` does."""

    requirements = ("scikit-learn",)

    ccp_alpha: float = Field(0, ge=0, description="Cost-complexity pruning: the gain in purity that a split must pay")
    min_samples_leaf: PositiveInt = 2

    def make_tree(self, seed: int) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(
            criterion="entropy", ccp_alpha=self.ccp_alpha, min_samples_leaf=self.min_samples_leaf, random_state=seed
        )

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        rows = np.arange(len(features))[:, None]
        nodes = np.tile(weights["roots"], (len(features), 1))  # where each row is in each tree
        while (weights["feature"][nodes] != _LEAF).any():
            goes_left = features[rows, weights["feature"][nodes]] <= weights["threshold"][nodes]
            nodes = np.where(goes_left, weights["left"][nodes], weights["right"][nodes])
        return vote_logits(weights["shares"][nodes].mean(axis=1))

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return weights["importances"]


class Tree(TreeModel):
    """One decision tree, with cost-complexity pruning."""

    name: ClassVar[str] = "tree"
    search_space: ClassVar = {
        "ccp_alpha": Range(low=1e-3, high=0.2, log=True),
        "min_samples_leaf": Range(low=1, high=20, log=True),
    }

    ccp_alpha: float = Field(0.02, ge=0)

    def fit(self, data: TrainingData, context: FitContext, start: Weights | None = None) -> Weights:
        rows = data.train
        n_features = rows.features.shape[1]
        tree = self.make_tree(context.seed)
        tree.fit(rows.features, rows.labels, sample_weight=data.sample_weight)
        return _trees_to_arrays([tree], [np.arange(n_features)], n_features)


class RandomSubspace(TreeModel):
    """The random subspace method (Ho, 1998): trees that each see all rows and some of the features."""

    name: ClassVar[str] = "random_subspace"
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
        rows = data.train.resampled()
        n_features = rows.features.shape[1]
        share = self.resolved(len(rows), n_features).get("subspace", self.subspace)
        size = int(np.clip(round(share * n_features), 1, n_features))

        # The class weights go to the trees. Given sample weights, the ensemble would draw rows by them.
        tree = self.make_tree(context.seed).set_params(class_weight=dict(enumerate(data.class_weights)))
        ensemble = BaggingClassifier(tree, self.trees, max_features=size, bootstrap=False, random_state=context.seed)
        ensemble.fit(rows.features, rows.labels)
        return _trees_to_arrays(ensemble.estimators_, ensemble.estimators_features_, n_features)


MODELS = (Tree, RandomSubspace)


def _trees_to_arrays(
    trees: Sequence[DecisionTreeClassifier], subspaces: Sequence[np.ndarray], n_features: int
) -> Weights:
    """Return the nodes of all trees in one list, in which a leaf leads to itself.

    `subspaces` are the columns that each tree was given.
    """
    roots = np.cumsum([0, *(tree.tree_.node_count for tree in trees[:-1])])
    importances = np.zeros(n_features)
    by_tree = []
    for estimator, columns, root in zip(trees, subspaces, roots, strict=True):
        tree = estimator.tree_
        is_leaf = tree.children_left == _LEAF
        positions = np.arange(tree.node_count)
        importances[columns] += estimator.feature_importances_
        by_tree.append(
            {
                "feature": np.where(is_leaf, _LEAF, columns[tree.feature.clip(min=0)]),
                "threshold": tree.threshold,
                "left": root + np.where(is_leaf, positions, tree.children_left),
                "right": root + np.where(is_leaf, positions, tree.children_right),
                "shares": tree.value[:, 0],
            }
        )
    nodes = {name: np.concatenate([arrays[name] for arrays in by_tree]) for name in by_tree[0]}
    return nodes | {"roots": roots, "importances": importances}
