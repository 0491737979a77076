"""Pitch, periodicity and the shape of the spectrum, for every 10 ms of a stream.

Only what a telephone passes is heard, so that a recording's sample rate or codec can't pass for a cry.
"""

from collections.abc import Iterable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, rfft, rfftfreq

from feature_store.audio import SAMPLE_RATE
from feature_store.spectra import hann

FRAMES_A_SECOND = 100
FRAME = np.dtype([(name, np.float32) for name in ("pitch", "periodicity", "level", "centroid", "purity", "low")])
"""`purity` is the share of the power in the strongest partial, and `low` the share below the pitch."""

_WINDOW, _SIZE, _HOP = 512, 1024, SAMPLE_RATE // FRAMES_A_SECOND
_HERTZ = rfftfreq(_SIZE, 1 / SAMPLE_RATE).astype(np.float32)
_BAND = slice(*np.searchsorted(_HERTZ, [120, 3500]))
_SHORTEST_LAG, _LONGEST_LAG = SAMPLE_RATE // 1600, SAMPLE_RATE // 110
_FLATTENING = 1.4
"""Below 2, so that one harmonic on a formant doesn't pass for the pitch."""
_AS_GOOD = 0.85
"""Every multiple of a period is a period too. The shortest that fits so nearly as well as the best is taken."""


def voicing(blocks: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    held = np.zeros(_WINDOW // 2, np.float32)
    for block in blocks:
        held = np.concatenate([held, block])
        if len(held) >= _WINDOW:
            windows = sliding_window_view(held, _WINDOW)[::_HOP]
            yield _describe(windows)
            held = held[len(windows) * _HOP :]


def _describe(windows: np.ndarray) -> np.ndarray:
    magnitudes = np.zeros((len(windows), len(_HERTZ)), np.float32)
    magnitudes[:, _BAND] = np.abs(rfft(windows * hann(_WINDOW), _SIZE)[:, _BAND]) + 1e-7
    power, hertz = magnitudes[:, _BAND] ** 2, _HERTZ[_BAND]
    total = power.sum(axis=1)
    frames = np.empty(len(windows), FRAME)
    frames["pitch"], frames["periodicity"] = _pitch(magnitudes)
    frames["level"] = 10 * np.log10(total / (_SIZE * _WINDOW * 3 / 16))
    frames["centroid"] = power @ hertz / total
    frames["purity"] = (power * (np.abs(hertz - hertz[power.argmax(axis=1), None]) < 80)).sum(axis=1) / total
    frames["low"] = (power * (hertz < 0.7 * frames["pitch"][:, None])).sum(axis=1) / total
    return frames


def _pitch(magnitudes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From the autocorrelation, divided by that of the window (after Boersma, 1993)."""
    of_window = _autocorrelation(np.abs(rfft(hann(_WINDOW), _SIZE))[None])
    fit = (_autocorrelation(magnitudes) / of_window)[:, _SHORTEST_LAG - 1 :]
    before, at, after = fit[:, :-2], fit[:, 1:-1], fit[:, 2:]
    is_peak = (at > before) & (at >= after)
    shifts = np.where(is_peak, (after - before) / 2 / np.maximum(2 * at - before - after, 1e-9), 0)
    heights = np.where(is_peak, at + (after - before) * shifts / 4, 0)
    first = (heights >= _AS_GOOD * heights.max(axis=1, keepdims=True)).argmax(axis=1)
    rows = np.arange(len(fit))
    return SAMPLE_RATE / (_SHORTEST_LAG + first + shifts[rows, first]), heights[rows, first].clip(max=1)


def _autocorrelation(magnitudes: np.ndarray) -> np.ndarray:
    values = irfft(magnitudes**_FLATTENING)[:, : _LONGEST_LAG + 2]
    return values / values[:, :1]
