"""How well found cries agree with marked ones.

Both arguments of each score have one array of start and end rows, in seconds, for each recording. Counts are summed
over the recordings before they are divided. A score is NaN if nothing was marked and nothing found.
"""

from collections.abc import Iterable

import numpy as np
from numpy.typing import ArrayLike

_FRAME_RATE = 100
_MIN_INTERSECTION_OVER_UNION = 0.5


def frame_f1(marked: Iterable[ArrayLike], found: Iterable[ArrayLike]) -> float:
    """Return the F1 score over frames of 10 ms. A frame belongs to a cry if its centre does."""
    counts = [frame_counts(*pair) for pair in zip(marked, found, strict=True)]
    shared, total = np.reshape(counts, (-1, 2)).sum(axis=0).tolist()
    return 2 * shared / total if total else np.nan


def frame_counts(marked: ArrayLike, found: ArrayLike) -> tuple[int, int]:
    """Return, for one recording, the frames that are both marked and found, and the marked plus the found ones."""
    true = _to_frames(marked)
    predicted = _to_frames(found)
    total = _count_covered(true) + _count_covered(predicted)
    union = _count_covered(np.concatenate([true, predicted]))
    return total - union, total


def event_f1(marked: Iterable[ArrayLike], found: Iterable[ArrayLike]) -> float:
    """Return the F1 score over cries. Two match if they overlap by more than half of their union, and only once."""
    matched = 0
    total = 0
    for marked_spans, found_spans in zip(marked, found, strict=True):
        true = _sorted_rows(marked_spans)
        unmatched = _sorted_rows(found_spans)
        total += len(true) + len(unmatched)
        for start, end in true:
            overlaps = np.minimum(end, unmatched[:, 1]) - np.maximum(start, unmatched[:, 0])
            unions = np.maximum(end, unmatched[:, 1]) - np.minimum(start, unmatched[:, 0])
            matches = np.flatnonzero(overlaps > _MIN_INTERSECTION_OVER_UNION * unions)
            if len(matches):
                matched += 1
                unmatched = np.delete(unmatched, matches[0], axis=0)
    return 2 * matched / total if total else np.nan


def _sorted_rows(spans: ArrayLike) -> np.ndarray:
    rows = np.asarray(spans, float).reshape(-1, 2)
    return rows[rows[:, 0].argsort()]


def _to_frames(spans: ArrayLike) -> np.ndarray:
    return np.ceil(_sorted_rows(spans) * _FRAME_RATE - 0.5)


def _count_covered(spans: np.ndarray) -> int:
    """Count the frames in any of the spans, which may overlap."""
    starts, ends = _sorted_rows(spans).T
    reached = np.r_[-np.inf, np.maximum.accumulate(ends)][:-1]
    return int(np.maximum(ends - np.maximum(starts, reached), 0).sum())
