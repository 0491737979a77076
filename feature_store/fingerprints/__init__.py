"""A recording's fingerprint, which recognises its duplicates: re-encoded, trimmed, sped up or transposed.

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

_WINDOW = 512
_HOP = 128
_BAND = slice(5, 113)  # 190 to 3,500 Hz, which a telephone codec keeps
_NEIGHBOURHOOD = (9, 7)  # frames, bins
_RANGE_DB = 45
_MAX_PEAKS_PER_SECOND = 40
_SAMPLES_AT_ONCE = 60 * SAMPLE_RATE


class Peaks(StreamExtractor):
    """Gives a recording's fingerprint: two tables side by side, each in order of time, the shorter padded with NaN.

    The first three columns have a row for each peak. The last two are the contour, with a row for every 16 ms.
    """

    name = "peaks"

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"method": 2, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        return ["frame", "bin", "decibels", "contour_decibels", "contour_semitones"]

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        peaks = []
        contours = []
        for number, piece in enumerate(rechunk(blocks, _SAMPLES_AT_ONCE)):
            if len(piece) < _WINDOW:
                continue
            frames = sliding_window_view(piece, _WINDOW)[::_HOP]
            magnitudes = np.abs(rfft(frames * np.hanning(_WINDOW).astype(np.float32))[:, _BAND])

            first_frame = number * _SAMPLES_AT_ONCE // _HOP
            peaks.append(_find_peaks(magnitudes) + np.array([first_frame, 0, 0], np.float32))

            # No window spans two pieces. The last one stands in for those, so that the contour keeps time.
            n_missing = len(piece) // _HOP - len(magnitudes)
            contours.append(_compute_contour(np.pad(magnitudes, [(0, n_missing), (0, 0)], "edge")))

        tables = [np.concatenate(peaks), np.concatenate(contours)]
        n_rows = max(len(table) for table in tables)
        return np.hstack(
            [np.pad(table, [(0, n_rows - len(table)), (0, 0)], constant_values=np.nan) for table in tables]
        )


def peaks_and_contour(fingerprint: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Split the output of `Peaks` into its two tables. Models stored by version 0.2 or earlier have no contour."""
    peaks = fingerprint[:, :3]
    contour = fingerprint[:, 3:].reshape(-1, 2)
    return peaks[~np.isnan(peaks[:, 0])], contour[~np.isnan(contour[:, 0])]


def warp_peaks(peaks: np.ndarray, offset: float, stretch: float, semitones: float) -> np.ndarray:
    """Return where the peaks lie once the recording is stretched, moved by `offset` contour rows, and transposed.

    Peaks that leave the band are left out.
    """
    frames = (peaks[:, 0] - 0.5) * stretch + 2 * offset + 0.5
    bins = (peaks[:, 1] + _BAND.start) * 2 ** (semitones / 12)
    inside = (bins > _BAND.start) & (bins < _BAND.stop - 1)
    return np.column_stack([frames, bins - _BAND.start, peaks[:, 2]])[inside]


def parabolic_offset(before: np.ndarray, middle: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Return how far the top of a parabola through three evenly spaced values is from the middle, from -1 to 1."""
    return np.asarray(0.5 * (after - before) / (np.abs(2 * middle - before - after) + 1e-6)).clip(-1, 1)


def _find_peaks(magnitudes: np.ndarray) -> np.ndarray:
    """Return the frame, bin and level in decibels of a spectrogram's strongest local maxima."""
    audible = magnitudes > magnitudes.max() * 10 ** (-_RANGE_DB / 20)
    is_maximum = audible & (magnitudes == _maximum_filter(magnitudes))
    frames, lower_bins = np.nonzero(is_maximum[:, 1:-1])  # without the edge bins, so each index is of the bin below

    below, middle, above = (20 * np.log10(magnitudes[frames, lower_bins + step] + 1e-9) for step in range(3))
    shift = parabolic_offset(below, middle, above)
    levels = middle + 0.25 * (above - below) * shift

    # A peak is judged against those within half a second, so that trimming changes little beyond the cut.
    half_second = SAMPLE_RATE // _HOP // 2
    firsts = np.searchsorted(frames, frames - half_second)
    lasts = np.searchsorted(frames, frames + half_second)
    n_stronger = [
        np.count_nonzero(levels[first:last] > level) for first, last, level in zip(firsts, lasts, levels, strict=True)
    ]
    kept = np.array(n_stronger) < _MAX_PEAKS_PER_SECOND
    return np.column_stack([frames, lower_bins + 1 + shift, levels])[kept].astype(np.float32)


def _maximum_filter(values: np.ndarray) -> np.ndarray:
    """Return what SciPy's `maximum_filter` does, several times sooner for so small a neighbourhood."""
    values = np.pad(values, [(size // 2, size // 2) for size in _NEIGHBOURHOOD], "edge")
    for axis, size in enumerate(_NEIGHBOURHOOD):
        shifted = np.moveaxis(sliding_window_view(values, size, axis), -1, 0)
        values = reduce(np.maximum, shifted)
    return values


def _compute_contour(magnitudes: np.ndarray) -> np.ndarray:
    """Return, for every two frames, their level in decibels and their strongest frequency in semitones above 1 Hz."""
    # A change of pitch moves harmonics across the band's edges, so those fade out. A slope in 1/f favours the low
    # harmonics, which codecs and hiss spare, and it weighs them alike at any pitch.
    bins = np.arange(_BAND.start, _BAND.stop)
    weights = np.interp(bins, [_BAND.start - 1, 9, 85, _BAND.stop], [0, 1, 1, 0]) / bins
    power = (magnitudes[:-1:2] ** 2 + magnitudes[1::2] ** 2) * weights.astype(np.float32) + 1e-12

    lower_bins = power[:, 1:-1].argmax(axis=1)
    below, middle, above = (np.log(power[np.arange(len(power)), lower_bins + step]) for step in range(3))
    hertz = (bins[lower_bins + 1] + parabolic_offset(below, middle, above)) * SAMPLE_RATE / _WINDOW
    return np.column_stack([10 * np.log10(power.sum(axis=1)), 12 * np.log2(hertz)]).astype(np.float32)
