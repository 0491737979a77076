"""Short-time power spectra, mel spectrograms and filtering, in NumPy and SciPy."""

from collections.abc import Callable, Iterator

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, next_fast_len, rfft, rfftfreq

_FRAMES_AT_ONCE = 2048
_MIN_POWER = 1e-10


def log_mel(samples: np.ndarray, rate: int, window: int, hop: int, bands: int) -> np.ndarray:
    """Return a mel spectrogram in decibels, with a row for each frame. Frames are centred on multiples of `hop`."""
    padded = np.pad(samples, window // 2, "reflect")
    filters = mel_filters(rate, window, bands)
    power = np.concatenate([spectra @ filters for spectra in _power_in_batches(padded, window, hop)])
    return 10 * np.log10(np.maximum(power, _MIN_POWER))


def power_spectra(samples: np.ndarray, rate: int, hop: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the power in frames of about 32 ms that are centred on multiples of `hop`, and each column's frequency."""
    window = next_fast_len(rate // 32)
    padded = np.pad(samples, window // 2)
    power = np.concatenate(list(_power_in_batches(padded, window, hop)))
    return power, rfftfreq(window, 1 / rate)


def apply_filter(samples: np.ndarray, rate: int, gain: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
    """Filter a clip. `gain` takes frequencies in hertz, and returns the factor for each."""
    size = next_fast_len(len(samples) + rate // 20, real=True)
    spectrum = rfft(samples, size)
    spectrum *= gain(rfftfreq(size, 1 / rate))  # in place, so that single precision stays single, and twice as quick
    return irfft(spectrum, size)[: len(samples)]


def convolve(samples: np.ndarray, response: np.ndarray) -> np.ndarray:
    """Return the full convolution, by FFT. SciPy's own comes with scipy.signal, which is slow to import."""
    length = len(samples) + len(response) - 1
    size = next_fast_len(length, real=True)
    return irfft(rfft(samples, size) * rfft(response, size), size)[:length]


def mel_filters(rate: int, window: int, bands: int) -> np.ndarray:
    """Return the matrix from power spectra to bands: triangles on HTK's mel scale, from 0 Hz to half the rate."""
    edges = 700 * (np.geomspace(1, 1 + rate / 2 / 700, bands + 2) - 1)
    hertz = np.fft.rfftfreq(window, 1 / rate)
    triangles = [np.interp(hertz, edges[band : band + 3], [0, 1, 0]) for band in range(bands)]
    return np.column_stack(triangles).astype(np.float32)


def hann(size: int) -> np.ndarray:
    """Return a periodic Hann window."""
    return np.hanning(size + 1)[:-1].astype(np.float32)


def _power_in_batches(samples: np.ndarray, window: int, hop: int) -> Iterator[np.ndarray]:
    frames = sliding_window_view(samples, window)[::hop]
    taper = hann(window)
    for start in range(0, len(frames), _FRAMES_AT_ONCE):
        yield np.abs(rfft(frames[start : start + _FRAMES_AT_ONCE] * taper)) ** 2
