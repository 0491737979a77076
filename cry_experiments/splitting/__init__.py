"""Deals groups of clips to folds, or holds a share of them out, so that each class is spread evenly.

The outcome depends on the groups' names and classes alone: there is no seed, and row order doesn't matter.
`folds.make_folds` applies this to a corpus.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def stratified_group_kfold(labels: ArrayLike, groups: ArrayLike, folds: int) -> np.ndarray:
    """Return a fold from 0 up for each row, with all rows of a group in one fold.

    The groups with the largest share of any class go first, each to the fold that has least of its classes so far.
    """
    counts, group_of_row = _count_by_group_and_class(labels, groups)
    has_class = counts > 0
    # Balancing subjects comes first, so that a class with two is trained on one and scored on the other.
    shares = np.hstack([has_class / has_class.sum(axis=0), 0.5 * counts / counts.sum(axis=0)])

    fold_shares = np.zeros((folds, shares.shape[1]))
    fold_sizes = np.zeros(folds)
    fold_of_group = np.empty(len(counts), int)
    for group in np.argsort(-shares.max(axis=1).round(12), kind="stable"):
        overlap = (fold_shares * shares[group]).sum(axis=1).round(12)
        fold = np.lexsort((fold_sizes, overlap, fold_sizes > 0))[0]  # an empty fold, the least overlap, the smallest
        fold_of_group[group] = fold
        fold_shares[fold] += shares[group]
        fold_sizes[fold] += counts[group].sum()
    return fold_of_group[group_of_row]


def group_holdout(labels: ArrayLike, groups: ArrayLike, share: float) -> np.ndarray:
    """Mark the rows of about `share` of the groups, and never take a class's last group."""
    counts, group_of_row = _count_by_group_and_class(labels, groups)
    has_class = counts > 0
    groups_left = has_class.sum(axis=0)
    rarest_class = np.where(has_class, groups_left, np.inf).argmin(axis=1)
    order = np.lexsort((rarest_class, groups_left[rarest_class]))

    share = max(share, 1 / len(counts))
    is_held_out = np.zeros(len(counts), bool)
    for visited, group in enumerate(order, start=1):
        is_due = visited * share - is_held_out.sum() >= 0.5
        if is_due and (groups_left[has_class[group]] > 1).all():
            is_held_out[group] = True
            groups_left = groups_left - has_class[group]
    return is_held_out[group_of_row]


def _count_by_group_and_class(labels: ArrayLike, groups: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of rows for each group and class, and the position of each row's group."""
    group_of_row, group_names = pd.factorize(np.asarray(groups), sort=True)
    class_of_row, class_names = pd.factorize(np.asarray(labels), sort=True)
    counts = np.zeros((len(group_names), len(class_names)))
    np.add.at(counts, (group_of_row, class_of_row), 1)
    return counts, group_of_row
