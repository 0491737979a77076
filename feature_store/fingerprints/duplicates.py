"""Finds clips that hold the same recording, from their spectrogram peaks, in time that grows about linearly.

Triples of nearby peaks are hashed (after Wang, 2003). Clips that share some at one time offset are candidates. So are
clips whose contours align at some tempo and pitch. Either is a copy if many peaks in the overlap then coincide in time,
frequency and relative level.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from feature_store.fingerprints.alignment import Contours
from feature_store.fingerprints.peaks import peaks_and_contour, warped

_FOLLOWERS = 5
"""A peak makes a triple with any two of this many peaks after it."""
_PARTNERS = 4
"""A triple meets at most this many others with its hash, so that common sounds can't make the work quadratic."""
_PEAKS_THAT_ALL_COUNT, _MOST_THINNING = 2400, 16
_LEAST_VOTES = 2
_FAILURES = 3
"""Candidates are tried from the most votes down, and a clip is given up after this many that are no copies."""
_LEAST_MOMENTS, _ENOUGH_MOMENTS = 5, 14
_ROUNDS = 3
"""A clip's nearest shapes may all be in a few of its copies. Once those are joined, it looks beyond them."""


class Criteria(NamedTuple):
    """How near two peaks must be to coincide, and how many must do so in a copy."""

    frames: float
    bins: float
    more_for_each_bin: float
    decibels: float
    least_share: float
    least_evidence: float
    """Moments times share: the shorter the overlap, the more of it must coincide, until there are enough moments."""


_UNWARPED = Criteria(frames=1, bins=0.3, more_for_each_bin=0, decibels=1, least_share=0.2, least_evidence=2)
# A change of tempo or pitch moves many peaks, so a smaller share counts. But peaks meet by chance more often in
# these wider limits: the evidence for two different short calls has reached 2.2.
_WARPED = Criteria(frames=2.5, bins=0.175, more_for_each_bin=0.005, decibels=2, least_share=0.13, least_evidence=2.6)


def group_duplicates(found: Sequence[np.ndarray]) -> list[int]:
    """From what `Peaks` found in each clip, the position of a clip that stands for all copies of its recording."""
    tables = [peaks_and_contour(own) for own in found]
    peaks, groups = [own for own, _ in tables], DisjointSet(range(len(found)))
    _join_unwarped(groups, peaks)
    _join_warped(groups, peaks, Contours([contour for _, contour in tables]))
    return [groups[clip] for clip in range(len(found))]


def _join_unwarped(groups: DisjointSet, peaks: Sequence[np.ndarray]) -> None:
    failures = [0] * len(peaks)
    for first, second, offset in _candidates(peaks).tolist():
        if max(failures[first], failures[second]) >= _FAILURES or groups.connected(first, second):
            continue
        if _coincide(peaks[first], peaks[second] + np.array([offset, 0, 0]), _UNWARPED):
            groups.merge(first, second)
        else:
            failures[first] += 1
            failures[second] += 1


def _join_warped(groups: DisjointSet, peaks: Sequence[np.ndarray], contours: Contours) -> None:
    for _ in range(_ROUNDS):
        before = groups.n_subsets
        for first, second, *warp in contours.alignments(np.array([groups[clip] for clip in range(len(peaks))])):
            if not groups.connected(first, second) and _coincide(warped(peaks[first], *warp), peaks[second], _WARPED):
                groups.merge(first, second)
        if groups.n_subsets == before:
            return


def _coincide(first: np.ndarray, second: np.ndarray, criteria: Criteria) -> bool:
    moments, share = coincidence(first, second, criteria)
    evident = moments >= _ENOUGH_MOMENTS or moments * share >= criteria.least_evidence
    return moments >= _LEAST_MOMENTS and share >= criteria.least_share and evident


def coincidence(first: np.ndarray, second: np.ndarray, criteria: Criteria) -> tuple[int, float]:
    """At how many moments the peaks of two aligned clips coincide, and what share of those that could.

    Moments, because the harmonics of one cry peak together and are no separate evidence.
    """
    if not len(first) or not len(second):
        return 0, 0
    start, end = max(first[0, 0], second[0, 0]) - criteria.frames, min(first[-1, 0], second[-1, 0]) + criteria.frames
    fewer, more = sorted((clip[(start <= clip[:, 0]) & (clip[:, 0] <= end)] for clip in (first, second)), key=len)
    low = np.searchsorted(more[:, 0], fewer[:, 0] - criteria.frames)
    high = np.searchsorted(more[:, 0], fewer[:, 0] + criteria.frames, side="right")
    nearby = low[:, None] + np.arange((high - low).max(initial=0))
    differences = more[nearby.clip(max=len(more) - 1)] - fewer[:, None]
    in_tune = np.abs(differences[:, :, 1]) <= criteria.bins + criteria.more_for_each_bin * fewer[:, 1:2]
    own, other = np.nonzero((nearby < high[:, None]) & in_tune)
    if not len(own):
        return 0, 0
    gains = differences[own, other, 2]
    frames = fewer[own[np.abs(gains - np.median(gains)) <= criteria.decibels], 0]
    return int((np.diff(frames, prepend=-np.inf) > 2).sum()), len(frames) / len(fewer)


def _candidates(peaks: Sequence[np.ndarray]) -> np.ndarray:
    """Rows of two clips and the offset between them, from the most votes down."""
    triples = [_triples(clip[:, :2].round().astype(np.int64)) for clip in peaks]
    clips = np.repeat(np.arange(len(peaks)), [len(hashes) for hashes, _ in triples])
    if not len(clips):
        return np.empty((0, 3), int)
    hashes, frames = (np.concatenate(column) for column in zip(*triples, strict=True))
    order = np.argsort(hashes, kind="stable")
    hashes, frames, clips = hashes[order], frames[order], clips[order]

    longest = int(frames.max())
    shape = (len(peaks), len(peaks), 2 * longest + 1)
    votes = []
    for gap in range(1, _PARTNERS + 1):
        (met,) = np.nonzero((hashes[:-gap] == hashes[gap:]) & (clips[:-gap] != clips[gap:]))
        offsets = frames[met] - frames[met + gap]
        votes.append(np.ravel_multi_index((clips[met], clips[met + gap], offsets + longest), shape))
    candidates, counts = np.unique(np.concatenate(votes), return_counts=True)
    ranked = candidates[np.argsort(-counts, kind="stable")][: np.count_nonzero(counts >= _LEAST_VOTES)]
    return np.column_stack(np.unravel_index(ranked, shape)) - np.array([0, 0, longest])


def _triples(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Hashes of three frequencies and two time steps, and the frames at which they start."""
    hashes, frames = [], []
    for near, far in combinations(range(1, _FOLLOWERS + 1), 2):
        anchors = np.arange(len(points) - far, dtype=int)
        # By frequency, because harmonics peak together and their order in time is down to chance.
        triple = points[anchors[:, None] + np.array([0, near, far])]
        triple = np.take_along_axis(triple, triple[:, :, 1:].argsort(axis=1, kind="stable"), axis=1)
        steps = (np.diff(triple[:, :, 0], axis=1) + 1) // 3 % 128
        hashes.append(np.hstack([triple[:, :, 1], steps]) @ 128 ** np.arange(5))
        frames.append(triple[:, 0, 0].astype(np.int32))
    # A long recording has triples to spare. All drop the same ones, so a copy keeps those that its original does.
    one_in = min(2 ** (len(points) // _PEAKS_THAT_ALL_COUNT).bit_length(), _MOST_THINNING)
    kept = np.concatenate(hashes) % 8191 % one_in == 0
    return np.concatenate(hashes)[kept], np.concatenate(frames)[kept]
