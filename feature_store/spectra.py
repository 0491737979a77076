"""Short-time spectra, for the extractors that need no library."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import next_fast_len, rfft, rfftfreq

_FRAMES_AT_ONCE = 2048
_FLOOR = 1e-10


def hann(size: int) -> np.ndarray:
    return np.hanning(size + 1)[:-1].astype(np.float32)


def log_mel(samples: np.ndarray, rate: int, window: int, hop: int, bands: int) -> np.ndarray:
    """Decibels, with a row for each frame. Frames are centred on multiples of `hop`."""
    frames = sliding_window_view(np.pad(samples, window // 2, "reflect"), window)[::hop]
    filters, taper = mel_filters(rate, window, bands), hann(window)
    pieces = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
    power = np.concatenate([np.abs(rfft(piece * taper)) ** 2 @ filters for piece in pieces])
    return 10 * np.log10(np.maximum(power, _FLOOR))


def power_spectra(samples: np.ndarray, rate: int, hop: int) -> tuple[np.ndarray, np.ndarray]:
    """Gives the power in frames of about 32 ms that are centred on multiples of `hop`, and each column's frequency."""
    window = next_fast_len(rate // 32)
    frames = sliding_window_view(np.pad(samples, window // 2), window)[::hop]
    pieces = np.split(frames, range(_FRAMES_AT_ONCE, len(frames), _FRAMES_AT_ONCE))
    return np.concatenate([np.abs(rfft(piece * hann(window))) ** 2 for piece in pieces]), rfftfreq(window, 1 / rate)


def mel_filters(rate: int, window: int, bands: int) -> np.ndarray:
    """Triangles on HTK's mel scale, from 0 Hz to half the rate."""
    edges = 700 * (np.geomspace(1, 1 + rate / 2 / 700, bands + 2) - 1)
    hertz = np.fft.rfftfreq(window, 1 / rate)
    return np.column_stack([np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]).astype("f")
