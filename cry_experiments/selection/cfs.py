"""Correlation-based subset selection (Hall, 2000): features that go with the class, and not with each other."""

import heapq
from dataclasses import dataclass, field

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.selection import Selection
from cry_experiments.selection._scores import fisher_ratios, unit_columns

_PATIENCE = 5
"""The search ends after so many expansions in a row that find no better subset."""
_CHILDREN = 2 * _PATIENCE
"""The search ends before it could come back to more of a subset's children."""


@dataclass(frozen=True, order=True)
class _Subset:
    demerit: float
    members: tuple[int, ...] = ()
    relevance: float = 0
    """The sum of its members' correlations with the class."""
    redundancy: float = 0
    """The sum of the correlations of all pairs of its members."""
    overlaps: np.ndarray | float = field(default=0, compare=False)
    """For each feature, the sum of its correlations with all members but the last."""


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    """A best-first search, which computes a feature's correlations only when it joins a subset."""
    ratios, columns = fisher_ratios(rows).clip(min=0), unit_columns(rows.features)
    relevances = np.sqrt(ratios / (1 + ratios))  # the correlation ratio, which is Pearson's for two classes
    best = _Subset(np.inf)
    queue, met, stale = [best], set[frozenset[int]](), 0
    while queue and stale < _PATIENCE and len(best.members) < selection.keep:
        stale += 1
        for child in _children(heapq.heappop(queue), relevances, columns):
            if frozenset(child.members) not in met and len(child.members) <= selection.keep:
                met.add(frozenset(child.members))
                heapq.heappush(queue, child)
                if child.demerit < best.demerit - 1e-5:
                    best, stale = child, 0
    return np.sort(best.members)


def _children(parent: _Subset, relevances: np.ndarray, columns: np.ndarray) -> list[_Subset]:
    members = parent.members
    overlaps = parent.overlaps + (np.abs(columns[:, members[-1]] @ columns) if members else np.zeros(len(relevances)))
    relevance, redundancy = parent.relevance + relevances, parent.redundancy + overlaps
    merits = relevance / np.sqrt(len(members) + 1 + 2 * redundancy)
    others = np.delete(np.arange(len(merits)), members)
    return [
        _Subset(-merits[feature], (*members, feature), relevance[feature], redundancy[feature], overlaps)
        for feature in others[np.argsort(-merits[others], kind="stable")[:_CHILDREN]].tolist()
    ]
