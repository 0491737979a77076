"""Aligns recordings whose contours have the same shape at another speed, tempo or pitch.

The loudness between two onsets or offsets is resampled to one length, which makes its shape independent of tempo. Like
shapes propose an alignment, and least squares refine it (after Lucas and Kanade, 1981). Times are in the frames of a
contour, of 16 ms. Each step handles many pairs at once, because one pair is too little work for a call of NumPy.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from feature_store.fingerprints import parabolic_offset

_GAP = 64
"""The frames of silence between two recordings on the shared time axis."""

# An edge is an onset or offset: the steepest frame this far around, with this share of the steepest slope in 1.5 s.
_EDGE_RADIUS = 14
_MIN_STEEPNESS = 0.2

# A shape runs from an edge to any of this many after it, if their distance is within these limits.
_FAN_OUT = 3
_MIN_SHAPE_FRAMES = 14
_MAX_SHAPE_FRAMES = 400
_SHAPE_POINTS = 20
_MIN_SIMILARITY = 0.85

# The search for each shape's nearest neighbour.
_HASH_ROUNDS = 4
_HASH_BITS = 20
_BLOCK_SIZE = 256

# Twice what augmentation does, so that duplicates find each other without their original.
_MAX_STRETCH = 1.55
_MAX_SEMITONES = 9

# Proposals get a rough score from a few points, and only each recording's best are refined.
_ROUGH_POINTS = 32
_MIN_ROUGH_SCORE = 0.85
_MAX_PROPOSALS = 3
_FINE_POINTS = 192
_REFINING_STEPS = 4

# What a refined alignment must reach.
_MIN_CORRELATION = 0.88
_MIN_SHARE_IN_TUNE = 0.15
_MIN_OVERLAP = 0.5
_STEADY_SLOPE = 0.005
"""Loudness that changes by less than this share in a frame. Any steady tone is another at some tempo and pitch."""

_POINTS_AT_ONCE = 2**16


class Alignment(NamedTuple):
    """Frame `t` of recording `first` is frame `offset + stretch * t` of `second`, which is `semitones` higher."""

    first: int
    second: int
    offset: float
    stretch: float
    semitones: float


class _Pairs(NamedTuple):
    """Proposed alignments, with an array for each field.

    Time `first_time` in recording `first` is `second_time` in `second`. That is known for `reach` frames around.
    """

    first: np.ndarray
    second: np.ndarray
    first_time: np.ndarray
    second_time: np.ndarray
    stretch: np.ndarray
    reach: np.ndarray

    def take(self, rows: np.ndarray) -> "_Pairs":
        return _Pairs(*(column[rows] for column in self))


class _Intervals(NamedTuple):
    """Stretches from one edge to a later one, with an array for each field."""

    start: np.ndarray
    length: np.ndarray
    recording: np.ndarray


class Contours:
    """The contours of many recordings on one time axis, with silence between them."""

    def __init__(self, contours: Sequence[np.ndarray]) -> None:
        self._lengths = np.array([len(contour) for contour in contours], int)
        self._starts = np.cumsum(self._lengths + _GAP) - self._lengths
        self._ends = self._starts + self._lengths - 1

        n_frames = (self._lengths + _GAP).sum() + _GAP
        loudness = np.zeros(n_frames, np.float32)
        self._semitones = np.zeros(n_frames, np.float32)
        for start, contour in zip(self._starts, contours, strict=True):
            decibels, semitones = contour.T
            # Loudness grows with power to the 0.3. Unlike decibels, it hardly heeds noise in the pauses.
            loudness[start : start + len(contour)] = 10 ** (0.03 * (decibels - decibels.max(initial=-np.inf)))
            self._semitones[start : start + len(contour)] = semitones
        self._loudness = gaussian_filter1d(loudness, 1.5)
        self._slope = gaussian_filter1d(loudness, 2, order=1)

        self._intervals = self._find_intervals()
        cumulative = np.cumsum(loudness, dtype=float)
        batches = _split_rows(len(self._intervals.start), _SHAPE_POINTS)
        self._shapes = np.concatenate([self._compute_shapes(cumulative, rows) for rows in batches])

    def find_alignments(self, groups: np.ndarray) -> Iterator[Alignment]:
        """Yield a few alignments for each recording, with those of other groups whose contours move in the same way."""
        if not len(self._shapes):
            return
        proposed = self._propose(groups)
        for rows in _split_rows(len(proposed.first), _FINE_POINTS):
            pairs = self._refine(proposed.take(rows))
            semitones, agree = self._verify(pairs)

            first_time = pairs.first_time - self._starts[pairs.first]
            second_time = pairs.second_time - self._starts[pairs.second]
            offset = second_time - pairs.stretch * first_time
            columns = [
                column[agree].tolist() for column in (pairs.first, pairs.second, offset, pairs.stretch, semitones)
            ]
            for values in zip(*columns, strict=True):
                yield Alignment(*values)

    def _find_intervals(self) -> _Intervals:
        """Return each stretch from an edge to one of the next few edges of the same recording."""
        steepness = np.abs(self._slope)
        is_steep = steepness > np.maximum(_MIN_STEEPNESS * maximum_filter1d(steepness, 96), 1e-3)
        is_onset = self._slope == maximum_filter1d(self._slope, 2 * _EDGE_RADIUS + 1)
        is_offset = -self._slope == maximum_filter1d(-self._slope, 2 * _EDGE_RADIUS + 1)
        frames = np.flatnonzero(is_steep & (is_onset | is_offset))
        edges = frames + parabolic_offset(steepness[frames - 1], steepness[frames], steepness[frames + 1])
        recordings = np.searchsorted(self._starts - _GAP // 2, frames) - 1

        first, step = np.nonzero(np.arange(len(edges))[:, None] + np.arange(1, _FAN_OUT + 1) < len(edges))
        last = first + step + 1
        length = edges[last] - edges[first]
        kept = (recordings[first] == recordings[last]) & (length >= _MIN_SHAPE_FRAMES) & (length <= _MAX_SHAPE_FRAMES)
        return _Intervals(edges[first[kept]], length[kept], recordings[first[kept]])

    def _compute_shapes(self, cumulative_loudness: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the mean loudness in equal parts of these intervals, standardised."""
        start, length, recording = (column[rows, None] for column in self._intervals)
        times = start + length * np.linspace(-0.15, 1.15, _SHAPE_POINTS + 1)
        times = times.clip(self._starts[recording] - 1, self._ends[recording])
        return _standardise(np.diff(_interpolate(cumulative_loudness, times)).astype(np.float32))

    def _propose(self, groups: np.ndarray) -> _Pairs:
        """Pair each recording with the few others around whose nearest shapes the contours agree best."""
        start, length, recording = self._intervals
        nearest, similarity = _find_nearest(self._shapes, groups[recording])
        middle = start + length / 2
        stretch = length[nearest] / length
        pairs = _Pairs(recording, recording[nearest], middle, middle[nearest], stretch, reach=0.7 * length)
        pairs = pairs.take((similarity > _MIN_SIMILARITY) & (np.abs(np.log(stretch)) < np.log(_MAX_STRETCH)))

        batches = _split_rows(len(pairs.first), _ROUGH_POINTS)
        scores = np.concatenate([self._score_roughly(pairs.take(rows)) for rows in batches])
        pairs = pairs.take(np.argsort(-scores, kind="stable")[: np.count_nonzero(scores > _MIN_ROUGH_SCORE)])

        pair_ids = pairs.first * len(groups) + pairs.second
        pairs = pairs.take(_mark_first_rows(pair_ids, 1))
        return pairs.take(_mark_first_rows(pairs.first, _MAX_PROPOSALS))

    def _score_roughly(self, pairs: _Pairs) -> np.ndarray:
        first_times, second_times = self._sample_times(pairs, _ROUGH_POINTS, 3 * pairs.reach)
        first = _interpolate(self._loudness, first_times)
        second = _interpolate(self._loudness, second_times)
        weights = np.minimum(first, second) ** 2
        _, share_in_tune = self._estimate_transposition(first_times, second_times, weights, tolerance=0.6)
        return np.asarray(_correlate(first, second) + share_in_tune / 2)

    def _refine(self, pairs: _Pairs) -> _Pairs:
        """Fit each alignment over more and more of the overlap, so that it never strays far from what is known."""
        growth = np.maximum(np.abs(self._find_overlap(pairs)).max(axis=0) / pairs.reach, 1)
        for step in [*range(1, _REFINING_STEPS + 1), _REFINING_STEPS]:
            reach = pairs.reach * growth ** (step / _REFINING_STEPS)
            first_times, second_times = self._sample_times(pairs, _FINE_POINTS, reach)
            first = _interpolate(self._loudness, first_times)
            second = _interpolate(self._loudness, second_times)
            slope = _interpolate(self._slope, second_times)

            # Regress the first loudness on a shift and a stretch of the second, a gain and a constant.
            elapsed = first_times - pairs.first_time[:, None]
            terms = np.stack([slope, slope * elapsed, second, np.ones_like(first_times)], axis=1)
            normal_matrix = terms @ terms.mT + 1e-6 * np.eye(4)
            shift, stretch, gain, _ = np.linalg.solve(normal_matrix, terms @ first[..., None])[..., 0].T

            shift = (shift / gain.clip(0.2)).clip(-4, 4)
            stretch = (stretch / gain.clip(0.2)).clip(-0.05, 0.05)
            pairs = pairs._replace(second_time=pairs.second_time + shift, stretch=pairs.stretch + stretch)
        return pairs

    def _verify(self, pairs: _Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Return the semitones between each pair, and whether its contours agree over the whole overlap."""
        first_times, second_times = self._sample_times(pairs, _FINE_POINTS, np.inf)
        first = _interpolate(self._loudness, first_times)
        second = _interpolate(self._loudness, second_times)
        weights = np.minimum(first, second) ** 2
        semitones, share_in_tune = self._estimate_transposition(first_times, second_times, weights, tolerance=0.3)
        alike = (_correlate(first, second) >= _MIN_CORRELATION) & (share_in_tune >= _MIN_SHARE_IN_TUNE)

        shorter = np.minimum(self._lengths[pairs.first], self._lengths[pairs.second] / pairs.stretch)
        overlapping = np.ptp(first_times, axis=1) >= _MIN_OVERLAP * shorter

        is_changing = np.abs(_interpolate(self._slope, first_times)) > _STEADY_SLOPE * first
        return semitones, alike & overlapping & (_weighted_mean(is_changing, weights) > 0.5)

    def _estimate_transposition(
        self, first_times: np.ndarray, second_times: np.ndarray, weights: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the commonest difference in semitones between the strongest frequencies, and the share that has it.

        It is the commonest and not the mean, because another harmonic is often the strongest in the duplicate.
        """
        differences = _interpolate(self._semitones, second_times) - _interpolate(self._semitones, first_times)

        # A histogram for each pair, in quarters of a semitone. The outermost cells hold all that is further apart.
        centres = np.arange(-_MAX_SEMITONES, _MAX_SEMITONES + 0.1, 0.25)
        cells = np.rint(4 * (differences + _MAX_SEMITONES)).clip(0, len(centres) - 1).astype(int)
        cells += len(centres) * np.arange(len(differences))[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), len(centres) * len(differences)).reshape(-1, len(centres))
        smoothed = votes[:, 1:-3] + 1.2 * votes[:, 2:-2] + votes[:, 3:-1]
        semitones = centres[2 + smoothed.argmax(axis=1)]

        for radius in (0.5, 0.25):
            error = differences - semitones[:, None]
            semitones = semitones + _weighted_mean(error, weights * (np.abs(error) < radius))
        return semitones, _weighted_mean(np.abs(differences - semitones[:, None]) < tolerance, weights)

    def _find_overlap(self, pairs: _Pairs) -> tuple[np.ndarray, np.ndarray]:
        """Return from when and until when both recordings last, counted from `first_time`."""
        start = np.maximum(
            self._starts[pairs.first] - pairs.first_time,
            (self._starts[pairs.second] - pairs.second_time) / pairs.stretch,
        )
        end = np.minimum(
            self._ends[pairs.first] - pairs.first_time,
            (self._ends[pairs.second] - pairs.second_time) / pairs.stretch,
        )
        return start, np.maximum(start, end)

    def _sample_times(self, pairs: _Pairs, points: int, reach: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Return evenly spaced times of the overlap within reach, in the first recordings and in the second."""
        start, end = (bound.clip(-reach, reach)[:, None] for bound in self._find_overlap(pairs))
        offsets = start + (end - start) * np.linspace(0, 1, points)
        return pairs.first_time[:, None] + offsets, pairs.second_time[:, None] + offsets * pairs.stretch[:, None]


def _find_nearest(shapes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each shape, its approximate nearest neighbour in another group, and their correlation.

    Sorting by the signs of random projections brings like shapes together, so only small blocks are compared.
    """
    rng = np.random.default_rng(0)
    centred = shapes - shapes.mean(axis=0)
    nearest = np.zeros(len(shapes), int)
    similarity = np.full(len(shapes), -1.0)
    for _ in range(_HASH_ROUNDS):
        signs = centred @ rng.standard_normal((_SHAPE_POINTS, _HASH_BITS), np.float32) > 0
        order = np.argsort(signs @ 2 ** np.arange(_HASH_BITS, dtype=np.int32), kind="stable")
        for block in np.array_split(order, len(order) // _BLOCK_SIZE + 1):
            correlations = shapes[block] @ shapes[block].T.copy()
            correlations[groups[block, None] == groups[block]] = -1
            best = correlations.argmax(axis=1)
            best_correlations = correlations[np.arange(len(block)), best]

            better = best_correlations > similarity[block]
            nearest[block[better]] = block[best[better]]
            similarity[block[better]] = best_correlations[better]
    return nearest, similarity


def _split_rows(n_rows: int, points_per_row: int) -> list[np.ndarray]:
    """Return the row numbers in batches that each take a bounded amount of memory."""
    return np.array_split(np.arange(n_rows), n_rows * points_per_row // _POINTS_AT_ONCE + 1)


def _mark_first_rows(keys: np.ndarray, count: int) -> np.ndarray:
    """Mark the first `count` rows with each key."""
    order = np.argsort(keys, kind="stable")
    rank_within_key = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    marked = np.empty(len(keys), bool)
    marked[order] = rank_within_key < count
    return marked


def _interpolate(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolate between frames. `np.interp` would search for each time among all of them."""
    frames = times.astype(int)
    before = values.take(frames, mode="clip")
    after = values.take(frames + 1, mode="clip")
    return np.asarray(before + (after - before) * (times - frames).astype(values.dtype))


def _weighted_mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray((rows * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-9))


def _standardise(rows: np.ndarray) -> np.ndarray:
    """Give each row a mean of 0 and a norm of 1."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9))


def _correlate(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return np.asarray(np.vecdot(_standardise(first), _standardise(second)))
