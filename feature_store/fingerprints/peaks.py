"""What is kept of a recording to recognise its copies.

The strongest points of its spectrogram survive re-encoding, resampling, trimming, gain and noise. Its contour, which is
its level and its one strongest frequency over time, keeps its shape at another speed, tempo or pitch too.
"""

from collections.abc import Iterable, Mapping
from functools import reduce

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft

from feature_store.audio import SAMPLE_RATE, rechunk
from feature_store.extractors import StreamExtractor

_WINDOW, _HOP = 512, 128
_BAND = slice(5, 113)  # 190 to 3,500 Hz, which a telephone codec keeps
_NEIGHBOURHOOD = (9, 7)  # frames, bins
_RANGE_DB = 45
_PER_SECOND = 40
_SAMPLES_AT_ONCE = 60 * SAMPLE_RATE


class Peaks(StreamExtractor):
    """Two tables side by side, each in order of time, and the shorter filled up with NaN.

    The first three columns have a row for each peak. The last two are the contour, with a row for every 16 ms.
    """

    name = "peaks"

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"method": 2, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        return ["frame", "bin", "decibels", "contour_decibels", "contour_semitones"]

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        peaks, contours = [], []
        for number, piece in enumerate(rechunk(blocks, _SAMPLES_AT_ONCE)):
            if len(piece) >= _WINDOW:
                frames = sliding_window_view(piece, _WINDOW)[::_HOP]
                level = np.abs(rfft(frames * np.hanning(_WINDOW).astype(np.float32))[:, _BAND])
                peaks.append(_peaks(level) + np.array([number * _SAMPLES_AT_ONCE // _HOP, 0, 0], np.float32))
                # No window spans two pieces. The last one stands in for those, so that the contour keeps time.
                contours.append(_contour(np.pad(level, [(0, len(piece) // _HOP - len(level)), (0, 0)], "edge")))
        tables = np.concatenate(peaks), np.concatenate(contours)
        rows = max(map(len, tables))
        return np.hstack([np.pad(own, [(0, rows - len(own)), (0, 0)], constant_values=np.nan) for own in tables])


def peaks_and_contour(found: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The two tables in what `Peaks` found. Models stored by version 0.2 or earlier have an empty contour."""
    peaks, contour = found[:, :3], found[:, 3:].reshape(-1, 2)
    return peaks[~np.isnan(peaks[:, 0])], contour[~np.isnan(contour[:, 0])]


def warped(peaks: np.ndarray, offset: float, stretch: float, semitones: float) -> np.ndarray:
    """Where the peaks lie in a copy whose contour is stretched, then moved by `offset` of its rows, and transposed.

    Peaks that leave the band are left out.
    """
    frames = (peaks[:, 0] - 0.5) * stretch + 2 * offset + 0.5
    bins = (peaks[:, 1] + _BAND.start) * 2 ** (semitones / 12)
    inside = (bins > _BAND.start) & (bins < _BAND.stop - 1)
    return np.column_stack([frames, bins - _BAND.start, peaks[:, 2]])[inside]


def vertex(below: np.ndarray, at: np.ndarray, above: np.ndarray) -> np.ndarray:
    """How far from the middle one a parabola through three evenly spaced values has its top, within one step."""
    return np.asarray(0.5 * (above - below) / (np.abs(2 * at - below - above) + 1e-6)).clip(-1, 1)


def _contour(level: np.ndarray) -> np.ndarray:
    """For every two frames, their level in decibels and their strongest frequency in semitones above 1 Hz."""
    # A change of pitch moves harmonics across the band's edges, so those fade out. A slope in 1/f favours the low
    # harmonics, which codecs and hiss spare, and it weighs them alike at any pitch.
    bins = np.arange(_BAND.start, _BAND.stop)
    weights = np.interp(bins, [_BAND.start - 1, 9, 85, _BAND.stop], [0, 1, 1, 0]) / bins
    power = (level[:-1:2] ** 2 + level[1::2] ** 2) * weights.astype(np.float32) + 1e-12
    strongest = power[:, 1:-1].argmax(axis=1)
    shift = vertex(*(np.log(power[np.arange(len(power)), strongest + step]) for step in range(3)))
    hertz = (bins[strongest + 1] + shift) * SAMPLE_RATE / _WINDOW
    return np.column_stack([10 * np.log10(power.sum(axis=1)), 12 * np.log2(hertz)]).astype(np.float32)


def _highest_nearby(level: np.ndarray) -> np.ndarray:
    """What SciPy's `maximum_filter` gives, several times sooner for so small a neighbourhood."""
    level = np.pad(level, [(size // 2, size // 2) for size in _NEIGHBOURHOOD], "edge")
    for axis, size in enumerate(_NEIGHBOURHOOD):
        level = reduce(np.maximum, np.moveaxis(sliding_window_view(level, size, axis), -1, 0))
    return level


def _peaks(level: np.ndarray) -> np.ndarray:
    audible = level > level.max() * 10 ** (-_RANGE_DB / 20)
    frame, band = np.nonzero((audible & (level == _highest_nearby(level)))[:, 1:-1])
    below, at, above = (20 * np.log10(level[frame, band + step] + 1e-9) for step in range(3))
    shift = vertex(below, at, above)

    # A peak is judged against those within half a second, so that trimming changes little beyond the cut.
    strength, reach = at + 0.25 * (above - below) * shift, SAMPLE_RATE // _HOP // 2
    spans = zip(np.searchsorted(frame, frame - reach), np.searchsorted(frame, frame + reach), strength, strict=True)
    kept = np.array([np.count_nonzero(strength[first:last] > own) < _PER_SECOND for first, last, own in spans], bool)
    return np.column_stack([frame, band + 1 + shift, strength])[kept].astype(np.float32)
