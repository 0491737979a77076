"""How well found cries agree with marked ones.

Both arguments of each score have one array of start and end rows, in seconds, for each recording. Counts are summed
over the recordings before they are divided. A score is NaN if nothing was marked and nothing found.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

_FRAME_RATE = 100
_LEAST_INTERSECTION_OVER_UNION = 0.5


def frame_f1(marked: Iterable[ArrayLike], found: Iterable[ArrayLike]) -> float:
    """Returns the F1 score over frames of 10 ms. A frame belongs to a cry if its centre does."""
    counts = [frame_counts(*pair) for pair in zip(marked, found, strict=True)]
    shared, total = np.reshape(counts, (-1, 2)).sum(axis=0).tolist()
    return 2 * shared / total if total else np.nan


def frame_counts(marked: ArrayLike, found: ArrayLike) -> tuple[int, int]:
    """Returns, for one recording, the frames that are both marked and found, and the marked plus the found ones."""
    true, predicted = (np.ceil(_rows(spans) * _FRAME_RATE - 0.5) for spans in (marked, found))
    total = _covered(true) + _covered(predicted)
    return total - _covered(np.concatenate([true, predicted])), total


def event_f1(marked: Iterable[ArrayLike], found: Iterable[ArrayLike]) -> float:
    """Returns the F1 score over cries. Two match if they overlap by more than half of their union, and only once."""
    matched = total = 0
    for pair in zip(marked, found, strict=True):
        true, unmatched = map(_rows, pair)
        total += len(true) + len(unmatched)
        for start, end in true:
            overlaps = np.minimum(end, unmatched[:, 1]) - np.maximum(start, unmatched[:, 0])
            unions = np.maximum(end, unmatched[:, 1]) - np.minimum(start, unmatched[:, 0])
            if len(matches := np.flatnonzero(overlaps > _LEAST_INTERSECTION_OVER_UNION * unions)):
                matched, unmatched = matched + 1, np.delete(unmatched, matches[0], axis=0)
    return 2 * matched / total if total else np.nan


def _rows(spans: ArrayLike) -> np.ndarray:
    rows = np.asarray(spans, float).reshape(-1, 2)
    return rows[rows[:, 0].argsort()]


def _covered(spans: np.ndarray) -> int:
    """Counts the frames in any of the spans, which may overlap."""
    starts, ends = _rows(spans).T
    reached = np.r_[-np.inf, np.maximum.accumulate(ends)][:-1]
    return int(np.maximum(ends - np.maximum(starts, reached), 0).sum())
