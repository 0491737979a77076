"""The strongest points of a clip's spectrogram, which survive re-encoding, resampling, trimming, gain and noise."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft
from scipy.ndimage import maximum_filter

from feature_store.audio import SAMPLE_RATE, in_pieces
from feature_store.extractors import Listener

_WINDOW, _HOP = 512, 128
_BAND = slice(5, 113)  # 190 to 3,500 Hz, which a telephone codec keeps
_NEIGHBOURHOOD = (9, 7)  # frames, bins
_RANGE_DB = 45
_PER_SECOND = 40
_SAMPLES_AT_ONCE = 60 * SAMPLE_RATE


class Peaks(Listener):
    """A row for each peak, in order of time."""

    name = "peaks"

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"method": 1, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        return ["frame", "bin", "decibels"]

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        found = [
            _peaks(piece) + np.array([number * _SAMPLES_AT_ONCE // _HOP, 0, 0], np.float32)
            for number, piece in enumerate(in_pieces(blocks, _SAMPLES_AT_ONCE))
            if len(piece) >= _WINDOW
        ]
        return np.concatenate(found)


def _peaks(samples: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(samples, _WINDOW)[::_HOP]
    level = np.abs(rfft(frames * np.hanning(_WINDOW).astype(np.float32))[:, _BAND])
    audible = level > level.max() * 10 ** (-_RANGE_DB / 20)
    frame, band = np.nonzero((audible & (level == maximum_filter(level, _NEIGHBOURHOOD)))[:, 1:-1])
    # A parabola through three bins places the peak between them.
    below, at, above = (20 * np.log10(level[frame, band + step] + 1e-9) for step in range(3))
    shift = 0.5 * (above - below) / (2 * at - below - above + 1e-6)

    # A peak is judged against those within half a second, so that trimming changes little beyond the cut.
    strength, reach = at + 0.25 * (above - below) * shift, SAMPLE_RATE // _HOP // 2
    spans = zip(np.searchsorted(frame, frame - reach), np.searchsorted(frame, frame + reach), strength, strict=True)
    kept = np.array([np.count_nonzero(strength[first:last] > own) < _PER_SECOND for first, last, own in spans], bool)
    return np.column_stack([frame, band + 1 + shift, strength])[kept].astype(np.float32)
