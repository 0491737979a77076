"""scikit-learn's decision trees as plain arrays, which unlike a stored estimator open in any later scikit-learn."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.tree import DecisionTreeClassifier

from cry_experiments.models.base import Model, Weights, vote_logits

_LEAF = -1


class TreeModel(Model):
    """A model of one or more decision trees, whose `fit` returns what `trees_to_arrays` does."""

    requirements = ("scikit-learn",)

    ccp_alpha: float = Field(0, ge=0, description="Cost-complexity pruning: the gain in purity that a split must pay")
    min_samples_leaf: PositiveInt = 2

    def make_tree(self, seed: int) -> DecisionTreeClassifier:
        """Return a new, unfitted tree."""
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


def trees_to_arrays(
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
