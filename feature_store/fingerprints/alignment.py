"""Aligns recordings whose contours have the same shape at another speed, tempo or pitch.

The loudness between two onsets or offsets is resampled to one length, which makes its shape independent of tempo. Like
shapes propose an alignment, and least squares refine it (after Lucas and Kanade, 1981). Times are in the frames of a
contour, of 16 ms. Each step handles many pairs at once, because one pair is too little work for a call of NumPy.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d, maximum_filter1d

from feature_store.fingerprints.peaks import vertex

_GAP = 64
_EDGES_APART, _LEAST_STEEPNESS = 14, 0.2
"""An onset or offset is the steepest so many frames around, and has this share of the steepest in 1.5 s."""
_FOLLOWERS, _SHORTEST, _LONGEST = 3, 14, 400
"""A shape runs from an onset or offset to any of this many after it, if they are so many frames apart."""
_SHAPE_POINTS, _LEAST_LIKENESS = 20, 0.85
_SORTINGS, _HASH_BITS, _BLOCK = 4, 20, 256
_MOST_STRETCH, _MOST_SEMITONES = 1.55, 9
"""Twice what augmentation does, so that copies find each other without their original."""
_FEW_POINTS, _LEAST_PROMISE, _TRIES = 32, 0.85, 3
_POINTS, _STEPS = 192, 4
_LEAST_CORRELATION, _LEAST_IN_TUNE, _LEAST_OVERLAP = 0.88, 0.15, 0.5
_STEADY = 0.005
"""Loudness that changes by less than this share in a frame. Any steady tone is another at some tempo and pitch."""
_POINTS_AT_ONCE = 2**16


class Alignment(NamedTuple):
    """Frame `t` of recording `first` is frame `offset + stretch * t` of `second`, which is so many semitones higher."""

    first: int
    second: int
    offset: float
    stretch: float
    semitones: float


class _Pairs(NamedTuple):
    """Proposed alignments, by column. Time `at` in `first` is time `to` in `second`, for `reach` frames around."""

    first: np.ndarray
    second: np.ndarray
    at: np.ndarray
    to: np.ndarray
    stretch: np.ndarray
    reach: np.ndarray

    def take(self, rows: np.ndarray) -> "_Pairs":
        return _Pairs(*(column[rows] for column in self))


class Contours:
    """The contours of many recordings on one time axis, with silence between them."""

    def __init__(self, contours: Sequence[np.ndarray]) -> None:
        self._lengths = np.array([len(contour) for contour in contours], int)
        self._starts = np.cumsum(self._lengths + _GAP) - self._lengths
        self._ends = self._starts + self._lengths - 1
        loudness, self._semitones = np.zeros((2, (self._lengths + _GAP).sum() + _GAP), np.float32)
        for start, contour in zip(self._starts, contours, strict=True):
            decibels, semitones = contour.T
            # Loudness grows with power to the 0.3. Unlike decibels, it hardly heeds noise in the pauses.
            loudness[start : start + len(contour)] = 10 ** (0.03 * (decibels - decibels.max(initial=-np.inf)))
            self._semitones[start : start + len(contour)] = semitones
        self._loudness, self._slope = gaussian_filter1d(loudness, 1.5), gaussian_filter1d(loudness, 2, order=1)
        self._begin, self._span, self._owner = self._between_edges()
        total = np.cumsum(loudness, dtype=float)
        self._shapes = np.concatenate([self._shape(total, rows) for rows in _batches(len(self._span), _SHAPE_POINTS)])

    def alignments(self, groups: np.ndarray) -> Iterator[Alignment]:
        """A few for each recording, with recordings of other groups whose loudness and frequency move with its own."""
        if not len(self._shapes):
            return
        proposed = self._proposed(groups)
        for rows in _batches(len(proposed.at), _POINTS):
            pairs = self._refined(proposed.take(rows))
            semitones, agree = self._agreement(pairs)
            offset = pairs.to - self._starts[pairs.second] - pairs.stretch * (pairs.at - self._starts[pairs.first])
            columns = pairs.first, pairs.second, offset, pairs.stretch, semitones
            yield from map(Alignment, *(column[agree].tolist() for column in columns))

    def _between_edges(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The start, length and recording of each stretch from an onset or offset to one of the next few."""
        steepness = np.abs(self._slope)
        steep = steepness > np.maximum(_LEAST_STEEPNESS * maximum_filter1d(steepness, 96), 1e-3)
        onset, offset = (own == maximum_filter1d(own, 2 * _EDGES_APART + 1) for own in (self._slope, -self._slope))
        (frames,) = np.nonzero(steep & (onset | offset))
        edges = frames + vertex(*(steepness[frames + step] for step in (-1, 0, 1)))
        owners = np.searchsorted(self._starts - _GAP // 2, frames) - 1
        first, step = np.nonzero(np.arange(len(edges))[:, None] + np.arange(1, _FOLLOWERS + 1) < len(edges))
        last = first + step + 1
        span = edges[last] - edges[first]
        kept = (owners[first] == owners[last]) & (span >= _SHORTEST) & (span <= _LONGEST)
        return edges[first[kept]], span[kept], owners[first[kept]]

    def _shape(self, total: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """The mean loudness in equal parts of these stretches, from the running total of all loudness."""
        times = self._begin[rows, None] + self._span[rows, None] * np.linspace(-0.15, 1.15, _SHAPE_POINTS + 1)
        times = times.clip(self._starts[self._owner[rows], None] - 1, self._ends[self._owner[rows], None])
        return _standardised(np.diff(_at(total, times)).astype(np.float32))

    def _proposed(self, groups: np.ndarray) -> _Pairs:
        """For each recording, the few others around whose nearest shapes the contours agree best."""
        nearest, likeness = _nearest(self._shapes, groups[self._owner])
        middle, stretch = self._begin + self._span / 2, self._span[nearest] / self._span
        pairs = _Pairs(self._owner, self._owner[nearest], middle, middle[nearest], stretch, 0.7 * self._span)
        pairs = pairs.take((likeness > _LEAST_LIKENESS) & (np.abs(np.log(stretch)) < np.log(_MOST_STRETCH)))
        promise = np.concatenate([self._promise(pairs.take(rows)) for rows in _batches(len(pairs.at), _FEW_POINTS)])
        pairs = pairs.take(np.argsort(-promise, kind="stable")[: np.count_nonzero(promise > _LEAST_PROMISE)])
        pairs = pairs.take(_among_first(pairs.first * len(groups) + pairs.second, 1))
        return pairs.take(_among_first(pairs.first, _TRIES))

    def _promise(self, pairs: _Pairs) -> np.ndarray:
        times = self._times(pairs, _FEW_POINTS, 3 * pairs.reach)
        one, other = (_at(self._loudness, own) for own in times)
        _, in_tune = self._interval(times, np.minimum(one, other) ** 2, tolerance=0.6)
        return np.asarray(_correlation(one, other) + in_tune / 2)

    def _refined(self, pairs: _Pairs) -> _Pairs:
        """Fits each alignment over more and more of the overlap, so that it never strays far from what is known."""
        growth = np.maximum(np.abs(self._overlap(pairs)).max(axis=0) / pairs.reach, 1)
        for step in [*range(1, _STEPS + 1), _STEPS]:
            one, other = self._times(pairs, _POINTS, pairs.reach * growth ** (step / _STEPS))
            slope = _at(self._slope, other)
            terms = np.stack([slope, slope * (one - pairs.at[:, None]), _at(self._loudness, other), one**0], axis=1)
            normal = terms @ terms.mT + 1e-6 * np.eye(4)
            shift, stretch, gain, _ = np.linalg.solve(normal, terms @ _at(self._loudness, one)[..., None])[..., 0].T
            shift, stretch = (shift / gain.clip(0.2)).clip(-4, 4), (stretch / gain.clip(0.2)).clip(-0.05, 0.05)
            pairs = pairs._replace(to=pairs.to + shift, stretch=pairs.stretch + stretch)
        return pairs

    def _agreement(self, pairs: _Pairs) -> tuple[np.ndarray, np.ndarray]:
        """The semitones between each pair, and whether its contours agree over the whole overlap."""
        times = self._times(pairs, _POINTS, np.inf)
        one, other = (_at(self._loudness, own) for own in times)
        weights = np.minimum(one, other) ** 2
        semitones, in_tune = self._interval(times, weights, tolerance=0.3)
        changing = _mean(np.abs(_at(self._slope, times[0])) > _STEADY * one, weights)
        shorter = np.minimum(self._lengths[pairs.first], self._lengths[pairs.second] / pairs.stretch)
        overlapping = np.ptp(times[0], axis=1) >= _LEAST_OVERLAP * shorter
        alike = (_correlation(one, other) >= _LEAST_CORRELATION) & (in_tune >= _LEAST_IN_TUNE)
        return semitones, alike & overlapping & (changing > 0.5)

    def _interval(
        self, times: Sequence[np.ndarray], weights: np.ndarray, tolerance: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """The commonest interval in semitones between the strongest frequencies, and the share that keeps to it.

        The commonest and not the mean, because another harmonic is often the strongest in the copy.
        """
        apart = _at(self._semitones, times[1]) - _at(self._semitones, times[0])
        steps = np.arange(-_MOST_SEMITONES, _MOST_SEMITONES + 0.1, 0.25)
        cells = np.rint(4 * (apart + _MOST_SEMITONES)).clip(0, len(steps) - 1).astype(int)
        cells += len(steps) * np.arange(len(apart))[:, None]
        votes = np.bincount(cells.ravel(), weights.ravel(), len(steps) * len(apart)).reshape(-1, len(steps))
        # The outermost cells hold all that is further apart.
        interval = steps[2 + (votes[:, 1:-3] + 1.2 * votes[:, 2:-2] + votes[:, 3:-1]).argmax(axis=1)]
        for reach in (0.5, 0.25):
            error = apart - interval[:, None]
            interval = interval + _mean(error, weights * (np.abs(error) < reach))
        return interval, _mean(np.abs(apart - interval[:, None]) < tolerance, weights)

    def _overlap(self, pairs: _Pairs) -> tuple[np.ndarray, np.ndarray]:
        """From when and until when both recordings last, counted from `at`."""
        begin, end = (
            (bound[pairs.first] - pairs.at, (bound[pairs.second] - pairs.to) / pairs.stretch)
            for bound in (self._starts, self._ends)
        )
        return np.maximum(*begin), np.maximum(np.maximum(*begin), np.minimum(*end))

    def _times(self, pairs: _Pairs, points: int, reach: np.ndarray | float) -> tuple[np.ndarray, np.ndarray]:
        """Evenly spaced times of the overlap within reach of `at`, in the first recordings and in the second."""
        begin, end = (bound.clip(-reach, reach)[:, None] for bound in self._overlap(pairs))
        offsets = begin + (end - begin) * np.linspace(0, 1, points)
        return pairs.at[:, None] + offsets, pairs.to[:, None] + offsets * pairs.stretch[:, None]


def _nearest(shapes: np.ndarray, groups: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each shape, the position of the most alike in another group, most of the time, and their correlation.

    Sorting by the signs of random projections brings like shapes together, so only small blocks are compared.
    """
    rng, centred = np.random.default_rng(0), shapes - shapes.mean(axis=0)
    nearest, likeness = np.zeros(len(shapes), int), np.full(len(shapes), -1.0)
    for _ in range(_SORTINGS):
        signs = centred @ rng.standard_normal((_SHAPE_POINTS, _HASH_BITS), np.float32) > 0
        order = np.argsort(signs @ 2 ** np.arange(_HASH_BITS, dtype=np.int32), kind="stable")
        for block in np.array_split(order, len(order) // _BLOCK + 1):
            alike = shapes[block] @ shapes[block].T.copy()
            alike[groups[block, None] == groups[block]] = -1
            best = alike.argmax(axis=1)
            own = alike[np.arange(len(block)), best]
            better = own > likeness[block]
            nearest[block[better]], likeness[block[better]] = block[best[better]], own[better]
    return nearest, likeness


def _batches(rows: int, points: int) -> list[np.ndarray]:
    return np.array_split(np.arange(rows), rows * points // _POINTS_AT_ONCE + 1)


def _among_first(keys: np.ndarray, count: int) -> np.ndarray:
    """Marks the first so many rows with each key."""
    order, marked = np.argsort(keys, kind="stable"), np.empty(len(keys), bool)
    marked[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order]) < count
    return marked


def _at(values: np.ndarray, times: np.ndarray) -> np.ndarray:
    """Interpolates between frames. `np.interp` would search for each time among all of them."""
    frames = times.astype(int)
    before, after = values.take(frames, mode="clip"), values.take(frames + 1, mode="clip")
    return np.asarray(before + (after - before) * (times - frames).astype(values.dtype))


def _mean(rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return np.asarray((rows * weights).sum(axis=1) / (weights.sum(axis=1) + 1e-9))


def _standardised(rows: np.ndarray) -> np.ndarray:
    centred = rows - rows.mean(axis=1, keepdims=True)
    return np.asarray(centred / (np.linalg.norm(centred, axis=1, keepdims=True) + 1e-9))


def _correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    return np.asarray(np.vecdot(_standardised(one), _standardised(other)))
