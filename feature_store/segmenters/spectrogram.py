"""The detector's input: mel bands that a telephone keeps, relative to the loudest sound nearby."""

from collections.abc import Iterable, Iterator
from functools import cache
from itertools import chain

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import rfft
from scipy.ndimage import maximum_filter1d

from feature_store.audio import SAMPLE_RATE, rechunk
from feature_store.spectra import hann

FRAME_RATE = 50
BANDS = 64
BINS = 160
"""Up to 5 kHz, which leaves room above the highest band for lowering a sound's pitch in training."""
LEVEL_CONTEXT = 3 * FRAME_RATE
"""How many frames before and after a frame decide the level that it is measured against."""

_WINDOW = 512
_HOP = SAMPLE_RATE // FRAME_RATE
_FRAMES_AT_ONCE = 20 * FRAME_RATE
_MIN_HERTZ = 100
_MAX_HERTZ = 3600
_FLOOR = 1e-5
_DIGITAL_SILENCE = 1e-12


def power_spectra(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield a row of power for each whole 20 ms of the samples, in pieces that don't depend on the blocks' sizes."""
    overhang = np.zeros((_WINDOW - _HOP) // 2, np.float32)
    buffer = overhang
    for piece in rechunk(chain(blocks, [overhang]), _FRAMES_AT_ONCE * _HOP):
        buffer = np.concatenate([buffer, piece], dtype=np.float32)
        if len(buffer) >= _WINDOW:
            frames = sliding_window_view(buffer, _WINDOW)[::_HOP]
            yield np.abs(rfft(frames * hann(_WINDOW))[:, :BINS]) ** 2
            buffer = buffer[len(frames) * _HOP :]


@cache
def mel_filters(pitch_factor: float = 1) -> np.ndarray:
    """Return the matrix from power spectra to mel bands, for a sound whose frequencies are multiplied by a factor."""
    centres = (np.geomspace(700 + _MIN_HERTZ, 700 + _MAX_HERTZ, BANDS) - 700) / pitch_factor
    bin_width = SAMPLE_RATE / _WINDOW
    distances = np.abs(bin_width * np.arange(BINS)[:, None] - centres)
    triangles = np.maximum(1 - distances / np.maximum(np.gradient(centres), bin_width), 0)
    return (triangles / triangles.sum(axis=0)).astype(np.float32)


def relative_log_power(bands: np.ndarray) -> np.ndarray:
    """Turn frames of mel power into the network's input, which is the same however much they were amplified."""
    loudest = maximum_filter1d(bands.mean(axis=1), 2 * LEVEL_CONTEXT + 1, mode="nearest")
    return (np.log10(bands / (loudest[:, None] + _DIGITAL_SILENCE) + _FLOOR) + 2.5) / 1.5
