"""scikit-learn's decision trees as plain arrays, which unlike a stored estimator open in any later scikit-learn."""

from collections.abc import Sequence

import numpy as np
from pydantic import Field, PositiveInt
from sklearn.tree import DecisionTreeClassifier

from cry_experiments.models.base import Model, Weights, vote_logits

_LEAF = -1


class Trees(Model):
    requirements = ("scikit-learn",)

    ccp_alpha: float = Field(0, ge=0, description="Cost-complexity pruning: the gain in purity that a split must pay")
    min_samples_leaf: PositiveInt = 2

    def tree(self, seed: int) -> DecisionTreeClassifier:
        return DecisionTreeClassifier(
            criterion="entropy", ccp_alpha=self.ccp_alpha, min_samples_leaf=self.min_samples_leaf, random_state=seed
        )

    def logits(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        nodes, rows = np.tile(weights["roots"], (len(features), 1)), np.arange(len(features))[:, None]
        while (weights["feature"][nodes] != _LEAF).any():
            left = features[rows, weights["feature"][nodes]] <= weights["threshold"][nodes]
            nodes = np.where(left, weights["left"][nodes], weights["right"][nodes])
        return vote_logits(weights["shares"][nodes].mean(axis=1))

    def importances(self, weights: Weights, features: np.ndarray) -> np.ndarray:
        return weights["importances"]


def as_arrays(trees: Sequence[DecisionTreeClassifier], subspaces: Sequence[np.ndarray], width: int) -> Weights:
    """All nodes in one list. `subspaces` are the columns that each tree was given. A leaf leads to itself."""
    roots = np.cumsum([0, *(tree.tree_.node_count for tree in trees[:-1])])
    importances, pieces = np.zeros(width), []
    for estimator, columns, root in zip(trees, subspaces, roots, strict=True):
        tree = estimator.tree_
        leaf, own = tree.children_left == _LEAF, np.arange(tree.node_count)
        importances[columns] += estimator.feature_importances_
        pieces.append(
            {
                "feature": np.where(leaf, _LEAF, columns[tree.feature.clip(min=0)]),
                "threshold": tree.threshold,
                "left": root + np.where(leaf, own, tree.children_left),
                "right": root + np.where(leaf, own, tree.children_right),
                "shares": tree.value[:, 0],
            }
        )
    nodes = {name: np.concatenate([piece[name] for piece in pieces]) for name in pieces[0]}
    return nodes | {"roots": roots, "importances": importances}
