"""Deals groups of clips to folds, or holds a share of them out, so that each class is spread evenly.

The outcome depends on the groups' names and classes alone: there is no seed, and row order doesn't matter.
"""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike


def stratified_group_kfold(labels: ArrayLike, groups: ArrayLike, folds: int) -> np.ndarray:
    """A fold from 0 up for each row."""
    clips, group_of_row = _clips_by_group_and_class(labels, groups)
    present = clips > 0
    # Balancing subjects comes first, so that a class with two is trained on one and scored on the other.
    shares = np.hstack([present / present.sum(axis=0), 0.5 * clips / clips.sum(axis=0)])
    loads = np.zeros((folds, shares.shape[1]))
    sizes = np.zeros(folds)
    fold_of_group = np.empty(len(clips), int)
    for group in np.argsort(-shares.max(axis=1).round(12), kind="stable"):
        crowding = (loads * shares[group]).sum(axis=1).round(12)
        fold = np.lexsort((sizes, crowding, sizes > 0))[0]
        fold_of_group[group] = fold
        loads[fold] += shares[group]
        sizes[fold] += clips[group].sum()
    return fold_of_group[group_of_row]


def group_holdout(labels: ArrayLike, groups: ArrayLike, share: float) -> np.ndarray:
    """Marks the rows of about `share` of the groups, and never takes a class's last group."""
    clips, group_of_row = _clips_by_group_and_class(labels, groups)
    present = clips > 0
    remaining = present.sum(axis=0)
    rarest_class = np.where(present, remaining, np.inf).argmin(axis=1)
    share = max(share, 1 / len(clips))
    held = np.zeros(len(clips), bool)
    for seen, group in enumerate(np.lexsort((rarest_class, remaining[rarest_class])), start=1):
        if seen * share - held.sum() >= 0.5 and (remaining[present[group]] > 1).all():
            held[group] = True
            remaining = remaining - present[group]
    return held[group_of_row]


def _clips_by_group_and_class(labels: ArrayLike, groups: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    group_of_row, group_names = pd.factorize(np.asarray(groups), sort=True)
    class_of_row, class_names = pd.factorize(np.asarray(labels), sort=True)
    clips = np.zeros((len(group_names), len(class_names)))
    np.add.at(clips, (group_of_row, class_of_row), 1)
    return clips, group_of_row
