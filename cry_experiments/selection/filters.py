"""The filters: selectors that judge features by their statistics alone, without training a model.

Each takes the training rows and the most features to keep. It returns the positions of those kept, in ascending order.
"""

import heapq
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from cry_experiments.data.rows import Rows, block_slices

_MAX_BINS = 10
_ROWS_PER_CELL = 10
"""Information gain takes as many bins as leave about this many rows for each bin and class."""
_CFS_PATIENCE = 5
"""The search ends after this many expansions in a row that find no better subset."""
_CFS_MAX_CHILDREN = 2 * _CFS_PATIENCE
"""The search ends before it could come back to more of a subset's children."""


def keep_all(rows: Rows, keep: int) -> np.ndarray:
    """Keep every feature."""
    return np.arange(rows.features.shape[1])


def anova(rows: Rows, keep: int) -> np.ndarray:
    """Keep the features with the highest one-way ANOVA F."""
    return _top_k(fisher_ratios(rows), keep)


def correlation(rows: Rows, keep: int) -> np.ndarray:
    """Keep the features with the highest Pearson correlation with the class.

    Classes have no order, so each is set against the rest, and their correlations are weighted by their sizes.
    """
    one_hot = np.eye(len(rows.classes), dtype=np.float32)[rows.labels]
    by_class = np.abs(unit_columns(one_hot).T @ unit_columns(rows.features))
    return _top_k(rows.counts() @ by_class, keep)


def infogain(rows: Rows, keep: int) -> np.ndarray:
    """Keep the features that give the most information about the class, once cut into bins of equal frequency."""
    bins = int(np.clip(len(rows) // (_ROWS_PER_CELL * len(rows.classes)), 2, _MAX_BINS))
    blocks = block_slices(rows.features.shape[1], 256)
    gains = [information_gains(rows.features[:, block], rows.labels, bins) for block in blocks]
    return _top_k(np.concatenate(gains), keep)


def ps(rows: Rows, keep: int) -> np.ndarray:
    """Keep the features that vary, and vary with the class: the PS filter of Loseva and Lipinsky.

    It chooses how many to keep, and ignores `keep`.
    """
    ranges = np.ptp(unit_columns(rows.features), axis=0).astype(np.float64)
    # Each feature's variance once it is scaled to [0, 1]. That of a unit column is one over the number of rows.
    variances = np.divide(1 / len(rows), ranges**2, out=np.zeros_like(ranges), where=ranges > 0)
    fitness = (1 / (1 + variances) + 1 / (1 + fisher_ratios(rows))) / 2
    return np.flatnonzero(fitness <= max(fitness.mean(), fitness.min()))


def cfs(rows: Rows, keep: int) -> np.ndarray:
    """Keep features that go with the class and not with each other: correlation-based selection (Hall, 2000).

    It is a best-first search, which computes a feature's correlations only when the feature joins a subset.
    """
    ratios = fisher_ratios(rows).clip(min=0)
    relevances = np.sqrt(ratios / (1 + ratios))  # the correlation ratio, which is Pearson's for two classes
    columns = unit_columns(rows.features)

    best = _Subset(np.inf)
    queue = [best]
    visited: set[frozenset[int]] = set()
    stale_expansions = 0
    while queue and stale_expansions < _CFS_PATIENCE and len(best.members) < keep:
        stale_expansions += 1
        for child in _expand(heapq.heappop(queue), relevances, columns):
            members = frozenset(child.members)
            if members in visited or len(members) > keep:
                continue
            visited.add(members)
            heapq.heappush(queue, child)
            if child.negative_merit < best.negative_merit - 1e-5:
                best = child
                stale_expansions = 0
    return np.sort(best.members)


FILTERS: dict[str, Callable[[Rows, int], np.ndarray]] = {
    "none": keep_all,
    "anova": anova,
    "correlation": correlation,
    "infogain": infogain,
    "ps": ps,
    "cfs": cfs,
}
"""The filters, by the names that `--select` takes."""


def fisher_ratios(rows: Rows) -> np.ndarray:
    """Compute each feature's sum of squares between classes, over its sum of squares within them."""
    membership = np.eye(len(rows.classes))[:, rows.labels]
    origin = rows.features[0].astype(np.float64)
    class_sums = np.zeros((len(membership), len(origin)))
    squares = np.zeros(len(origin))
    for block in block_slices(len(rows)):
        shifted = rows.features[block] - origin
        class_sums += membership[:, block] @ shifted
        squares += np.einsum("ij,ij->j", shifted, shifted)

    explained = (class_sums**2 / np.maximum(rows.counts(), 1)[:, None]).sum(axis=0)
    between = explained - class_sums.sum(axis=0) ** 2 / len(rows)
    within = squares - explained
    return between / np.maximum(within, 1e-30)


def unit_columns(features: np.ndarray) -> np.ndarray:
    """Centre each column and scale it to length 1, so that the product of two is their correlation.

    A constant column becomes all zeros.
    """
    centred = features - features[0]
    centred -= centred.mean(axis=0)
    lengths = np.sqrt(np.einsum("ij,ij->j", centred, centred, dtype=np.float64))
    centred /= np.where(lengths > 0, lengths, 1).astype(np.float32)
    return centred


def information_gains(features: np.ndarray, labels: np.ndarray, bins: int) -> np.ndarray:
    """Compute the mutual information of each binned feature with the labels, in nats."""
    ordered = np.sort(features, axis=0)
    quantiles = ordered[np.arange(1, bins) * len(labels) // bins - 1]
    # The last edge takes in every row. Another edge at the greatest value would too, and part nothing.
    second_greatest = np.where(ordered < ordered[-1], ordered, ordered[0]).max(axis=0)
    edges = [*np.minimum(quantiles, second_greatest), ordered[-1]]

    membership = np.eye(labels.max() + 1, dtype=np.float32)[:, labels]
    counts_up_to_edge = [membership @ (features <= edge) for edge in edges]
    joint = np.diff(counts_up_to_edge, axis=0, prepend=0) / len(labels)  # bins by classes by features
    return _entropy(joint.sum(axis=0)) + _entropy(joint.sum(axis=1)) - _entropy(joint.reshape(-1, features.shape[1]))


def _entropy(shares: np.ndarray) -> np.ndarray:
    from scipy.special import xlogy  # every model imports this file, and few need SciPy

    return -xlogy(shares, shares).sum(axis=0)


def _top_k(scores: np.ndarray, keep: int) -> np.ndarray:
    return np.sort(np.argsort(-scores, kind="stable")[:keep])


@dataclass(frozen=True, order=True)
class _Subset:
    """A subset of the features in the search of `cfs`. The best one sorts first."""

    negative_merit: float
    members: tuple[int, ...] = ()
    relevance: float = 0
    """The sum of its members' correlations with the class."""
    redundancy: float = 0
    """The sum of the correlations of all pairs of its members."""
    overlaps: np.ndarray | float = field(default=0, compare=False)
    """For each feature, the sum of its correlations with all members but the last."""


def _expand(parent: _Subset, relevances: np.ndarray, columns: np.ndarray) -> list[_Subset]:
    """Return the best of the subsets that add one feature to `parent`."""
    members = parent.members
    with_last_member = np.abs(columns[:, members[-1]] @ columns) if members else np.zeros(len(relevances))
    overlaps = parent.overlaps + with_last_member
    relevance = parent.relevance + relevances
    redundancy = parent.redundancy + overlaps
    merits = relevance / np.sqrt(len(members) + 1 + 2 * redundancy)

    candidates = np.delete(np.arange(len(merits)), members)
    ranked = candidates[np.argsort(-merits[candidates], kind="stable")]
    return [
        _Subset(-merits[feature], (*members, feature), relevance[feature], redundancy[feature], overlaps)
        for feature in ranked[:_CFS_MAX_CHILDREN].tolist()
    ]
