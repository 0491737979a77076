"""Finds clips that hold the same recording, from their spectrogram peaks, in time that grows about linearly.

Triples of nearby peaks are hashed (after Wang, 2003). Clips that share some at one time offset are candidates. So are
clips whose contours align at some tempo and pitch. A candidate is a duplicate if many peaks in the overlap then
coincide in time, frequency and relative level.
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from feature_store.fingerprints import peaks_and_contour, warp_peaks
from feature_store.fingerprints.alignment import Contours

_FAN_OUT = 5
"""A peak makes a triple with any two of this many peaks after it."""
_MAX_PARTNERS = 4
"""A triple meets at most this many others with its hash, so that common sounds can't make the work quadratic."""
_PEAKS_BEFORE_THINNING = 2400
_MAX_THINNING = 16
_MIN_VOTES = 2
_MAX_FAILURES = 3
"""Candidates are tried from the most votes down, and a clip is given up after this many that are no duplicates."""
_MIN_MOMENTS = 5
_ENOUGH_MOMENTS = 14
_MAX_ROUNDS = 3
"""A clip's nearest shapes may all be in a few of its duplicates. Once those are joined, it looks beyond them."""


class _Criteria(NamedTuple):
    """How near two peaks must be to coincide, and how many must do so in a duplicate."""

    frames: float
    bins: float
    extra_bins_per_bin: float
    decibels: float
    min_share: float
    min_evidence: float
    """Moments times share: the shorter the overlap, the more of it must coincide, until there are enough moments."""


_UNWARPED = _Criteria(frames=1, bins=0.3, extra_bins_per_bin=0, decibels=1, min_share=0.2, min_evidence=2)
# A change of tempo or pitch moves many peaks, so a smaller share counts. But peaks meet by chance more often in
# these wider limits: the evidence for two different short calls has reached 2.2.
_WARPED = _Criteria(frames=2.5, bins=0.175, extra_bins_per_bin=0.005, decibels=2, min_share=0.13, min_evidence=2.6)


def group_duplicates(fingerprints: Sequence[np.ndarray]) -> list[int]:
    """Return, for each clip, the position of a clip that stands for it and all its duplicates.

    `fingerprints` holds the output of `Peaks` for each clip.
    """
    tables = [peaks_and_contour(fingerprint) for fingerprint in fingerprints]
    peaks = [clip_peaks for clip_peaks, _ in tables]
    groups = DisjointSet(range(len(fingerprints)))
    _join_unwarped(groups, peaks)
    _join_warped(groups, peaks, Contours([contour for _, contour in tables]))
    return [groups[clip] for clip in range(len(fingerprints))]


def _join_unwarped(groups: DisjointSet, peaks: Sequence[np.ndarray]) -> None:
    """Join the duplicates that have the same tempo and pitch."""
    failures = [0] * len(peaks)
    for first, second, offset in _find_candidates(peaks).tolist():
        if max(failures[first], failures[second]) >= _MAX_FAILURES or groups.connected(first, second):
            continue
        if _is_duplicate(peaks[first], peaks[second] + np.array([offset, 0, 0]), _UNWARPED):
            groups.merge(first, second)
        else:
            failures[first] += 1
            failures[second] += 1


def _join_warped(groups: DisjointSet, peaks: Sequence[np.ndarray], contours: Contours) -> None:
    """Join the duplicates at another speed, tempo or pitch."""
    for _ in range(_MAX_ROUNDS):
        n_groups = groups.n_subsets
        group_ids = np.array([groups[clip] for clip in range(len(peaks))])
        for first, second, offset, stretch, semitones in contours.find_alignments(group_ids):
            if groups.connected(first, second):
                continue
            if _is_duplicate(warp_peaks(peaks[first], offset, stretch, semitones), peaks[second], _WARPED):
                groups.merge(first, second)
        if groups.n_subsets == n_groups:
            return


def _is_duplicate(first: np.ndarray, second: np.ndarray, criteria: _Criteria) -> bool:
    moments, share = _count_coincidences(first, second, criteria)
    has_evidence = moments >= _ENOUGH_MOMENTS or moments * share >= criteria.min_evidence
    return moments >= _MIN_MOMENTS and share >= criteria.min_share and has_evidence


def _count_coincidences(first: np.ndarray, second: np.ndarray, criteria: _Criteria) -> tuple[int, float]:
    """Return at how many moments the peaks of two aligned clips coincide, and the share of peaks that do.

    Each clip has rows of frame, bin and level. The share is of the peaks that could coincide. Moments are counted,
    because the harmonics of one cry peak together and are no separate evidence.
    """
    if not len(first) or not len(second):
        return 0, 0
    start = max(first[0, 0], second[0, 0]) - criteria.frames
    end = min(first[-1, 0], second[-1, 0]) + criteria.frames
    in_overlap = [clip[(start <= clip[:, 0]) & (clip[:, 0] <= end)] for clip in (first, second)]
    fewer, more = sorted(in_overlap, key=len)

    # Compare each peak of the sparser clip with the other clip's peaks at about the same time.
    low = np.searchsorted(more[:, 0], fewer[:, 0] - criteria.frames)
    high = np.searchsorted(more[:, 0], fewer[:, 0] + criteria.frames, side="right")
    nearby = low[:, None] + np.arange((high - low).max(initial=0))
    differences = more[nearby.clip(max=len(more) - 1)] - fewer[:, None]
    in_tune = np.abs(differences[:, :, 1]) <= criteria.bins + criteria.extra_bins_per_bin * fewer[:, 1:2]
    rows, neighbours = np.nonzero((nearby < high[:, None]) & in_tune)
    if not len(rows):
        return 0, 0

    gains = differences[rows, neighbours, 2]
    same_gain = np.abs(gains - np.median(gains)) <= criteria.decibels
    frames = fewer[rows[same_gain], 0]
    moments = int((np.diff(frames, prepend=-np.inf) > 2).sum())
    return moments, len(frames) / len(fewer)


def _find_candidates(peaks: Sequence[np.ndarray]) -> np.ndarray:
    """Return rows of two clips and the offset between them, from the most votes down. Each shared hash is a vote."""
    triples = [_hash_triples(clip[:, :2].round().astype(np.int64)) for clip in peaks]
    clips = np.repeat(np.arange(len(peaks)), [len(hashes) for hashes, _ in triples])
    if not len(clips):
        return np.empty((0, 3), int)

    hashes = np.concatenate([clip_hashes for clip_hashes, _ in triples])
    frames = np.concatenate([clip_frames for _, clip_frames in triples])
    order = np.argsort(hashes, kind="stable")
    hashes = hashes[order]
    frames = frames[order]
    clips = clips[order]

    # A vote is one number that encodes both clips and the offset.
    max_offset = int(frames.max())
    shape = (len(peaks), len(peaks), 2 * max_offset + 1)
    votes = []
    for gap in range(1, _MAX_PARTNERS + 1):
        matches = np.flatnonzero((hashes[:-gap] == hashes[gap:]) & (clips[:-gap] != clips[gap:]))
        offsets = frames[matches] - frames[matches + gap]
        votes.append(np.ravel_multi_index((clips[matches], clips[matches + gap], offsets + max_offset), shape))

    candidates, counts = np.unique(np.concatenate(votes), return_counts=True)
    ranked = candidates[np.argsort(-counts, kind="stable")][: np.count_nonzero(counts >= _MIN_VOTES)]
    return np.column_stack(np.unravel_index(ranked, shape)) - np.array([0, 0, max_offset])


def _hash_triples(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return hashes of three frequencies and two time steps, and the frames at which they start."""
    hashes = []
    frames = []
    for near, far in combinations(range(1, _FAN_OUT + 1), 2):
        anchors = np.arange(len(points) - far, dtype=int)
        triple = points[anchors[:, None] + np.array([0, near, far])]
        # Sort by frequency, because harmonics peak together and their order in time is down to chance.
        triple = np.take_along_axis(triple, triple[:, :, 1:].argsort(axis=1, kind="stable"), axis=1)
        steps = (np.diff(triple[:, :, 0], axis=1) + 1) // 3 % 128
        hashes.append(np.hstack([triple[:, :, 1], steps]) @ 128 ** np.arange(5))
        frames.append(triple[:, 0, 0].astype(np.int32))

    # A long recording has triples to spare. All drop the same ones, so a duplicate keeps those that its original does.
    one_in = min(2 ** (len(points) // _PEAKS_BEFORE_THINNING).bit_length(), _MAX_THINNING)
    all_hashes = np.concatenate(hashes)
    kept = all_hashes % 8191 % one_in == 0
    return all_hashes[kept], np.concatenate(frames)[kept]
