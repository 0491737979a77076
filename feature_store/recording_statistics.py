"""What a recording says about its voice and its circumstances: long-term spectra, decay, clipping and DC offset."""

from collections.abc import Iterable, Mapping
from itertools import product

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.fft import irfft, rfft
from scipy.ndimage import binary_dilation

from feature_store.audio import SAMPLE_RATE, rechunk
from feature_store.extractors import Extractor, StreamExtractor
from feature_store.spectra import hann, mel_filters

SECONDS_PER_ROW = 30
BANDS = 48
_WINDOW = 512
_HOP = 128

_N_LOW_BANDS = 5
_BETWEEN_CRIES_DB = 12

_DECAY_PERCENTILES = (0.3, 2)
_DECAY_FRAMES = (2, 4, 8)
_DECAY_BANDS = 2
_CRY_BANDS = slice(6, 36)
_DECAY_RANGE_DB = 30
"""A deeper fall would measure how quiet the background is."""
_DECAY_NAMES = [
    f"decay{band}_over{frames}_percentile{percentile}"
    for frames, percentile, band in product(_DECAY_FRAMES, _DECAY_PERCENTILES, range(_DECAY_BANDS))
]

_CRY_PERIODS = slice(SAMPLE_RATE // 1000, SAMPLE_RATE // 200)
_MIN_PERIODICITY = 0.35
_VOICE_RANGE_DB = 20
_DIGITAL_SILENCE = 2**-16
"""Half a step of 16-bit audio."""
_FADE_FRAMES = 8
_MIN_PAUSE_FRAMES = 4

# Where each statistic lies in a row.
MEAN = slice(0, BANDS)
DEVIATION = slice(BANDS, 2 * BANDS)
BACKGROUND = slice(2 * BANDS, 3 * BANDS)
CLIPPING = 3 * BANDS
OFFSET = CLIPPING + 1
DECAY = slice(OFFSET + 1, OFFSET + 1 + len(_DECAY_NAMES))
LOW_BANDS = slice(DECAY.stop, DECAY.stop + 2 * _N_LOW_BANDS)
"""The mean and deviation up to 250 Hz between the cries. An adult's voice or a machine shows there."""


class RecordingStatistics(StreamExtractor):
    """Gives a row of statistics for each half minute. Its spectra are in decibels relative to its loud frames."""

    name = "statistics"

    @property
    def settings(self) -> Mapping[str, int]:
        return {"method": 2, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        spectra = [f"{part}{band}" for part in ("mean", "deviation", "background") for band in range(BANDS)]
        low = [f"low_{part}{band}" for part in ("mean", "deviation") for band in range(_N_LOW_BANDS)]
        return [*spectra, "clipped_share", "offset", *_DECAY_NAMES, *low]

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        pieces = rechunk(blocks, SECONDS_PER_ROW * SAMPLE_RATE)
        return np.array([_compute_row(piece) for piece in pieces if len(piece) >= _WINDOW], np.float32)


class ClipStatistics(Extractor):
    """Gives the first row of `RecordingStatistics` for a clip, which may be a segment or an augmented one."""

    name = RecordingStatistics.name

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {**RecordingStatistics().settings, "of": "clips"}

    def feature_names(self) -> list[str]:
        return RecordingStatistics().feature_names()

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return _compute_row(samples[: SECONDS_PER_ROW * SAMPLE_RATE]).astype(np.float32)


def _compute_row(samples: np.ndarray) -> np.ndarray:
    frames = sliding_window_view(samples - samples.mean(), _WINDOW)[::_HOP]
    magnitudes = np.abs(rfft(frames * hann(_WINDOW))) + 1e-6
    recorded = _find_recorded_frames(samples, len(frames))

    levels = 10 * np.log10((magnitudes**2).sum(axis=1))
    loud_level = np.percentile(levels[recorded], 95)
    levels -= loud_level
    bands = 10 * np.log10(magnitudes**2 @ mel_filters(SAMPLE_RATE, _WINDOW, BANDS)) - loud_level

    # An editor's padding and fades lie outside the first and the last sound, and the room shows between them.
    sounding = np.flatnonzero(levels > -_VOICE_RANGE_DB)
    between = np.zeros(len(frames), bool)
    between[sounding[0] : sounding[-1] + 1] = True
    has_pauses = np.count_nonzero(recorded & between & (levels < -_VOICE_RANGE_DB)) >= _MIN_PAUSE_FRAMES
    used = recorded & between if has_pauses else recorded

    unpadded = samples[sounding[0] * _HOP : sounding[-1] * _HOP + _WINDOW]
    clipped_share = np.mean(np.abs(unpadded) > 0.9 * np.abs(unpadded).max())
    offset = frames[recorded, :_HOP].mean() + samples.mean()
    between_cries = used & (levels < -_BETWEEN_CRIES_DB)
    return np.r_[
        bands[used].mean(axis=0),
        bands[used].std(axis=0),
        _background_spectrum(magnitudes[used], levels[used], bands[used]),
        clipped_share,
        offset,
        _steepest_decays(bands, used),
        _summarise_low_bands(bands[between_cries, :_N_LOW_BANDS]),
    ]


def _find_recorded_frames(samples: np.ndarray, n_frames: int) -> np.ndarray:
    """Mark the frames that are neither digital silence nor next to it. If there are none, mark all."""
    hops = samples[: len(samples) // _HOP * _HOP].reshape(-1, _HOP)
    silent_hops = np.ptp(hops, axis=1) < _DIGITAL_SILENCE
    silent = np.any(sliding_window_view(silent_hops, _WINDOW // _HOP)[:n_frames], axis=1)
    recorded = ~binary_dilation(silent, iterations=_FADE_FRAMES)
    return recorded if recorded.any() else np.ones(n_frames, bool)


def _background_spectrum(magnitudes: np.ndarray, levels: np.ndarray, bands: np.ndarray) -> np.ndarray:
    """Return the spectrum of the quietest tenth of the frames, less any that hold a voice. It is NaN if all do."""
    quiet = np.argsort(levels)[: len(levels) // 10 + 1]
    autocorrelation = irfft(magnitudes[quiet])
    periodic = autocorrelation[:, _CRY_PERIODS].max(axis=1) > _MIN_PERIODICITY * autocorrelation[:, 0]
    pauses = quiet[~periodic | (levels[quiet] < -_VOICE_RANGE_DB)]
    return bands[pauses].mean(axis=0) if len(pauses) else np.full(BANDS, np.nan)


def _summarise_low_bands(bands: np.ndarray) -> np.ndarray:
    if not len(bands):
        return np.full(2 * _N_LOW_BANDS, np.nan)
    return np.r_[bands.mean(axis=0), bands.std(axis=0)]


def _steepest_decays(bands: np.ndarray, used: np.ndarray) -> np.ndarray:
    """Return the steepest falls in level, in two wide bands. No sound can die away faster than its room lets it."""
    power = 10 ** (bands[:, _CRY_BANDS] / 10)
    levels = 10 * np.log10(power.reshape(len(bands), _DECAY_BANDS, -1).sum(axis=2))
    levels = np.maximum(levels, levels.max(axis=0) - _DECAY_RANGE_DB)

    steepest = np.full((len(_DECAY_FRAMES), len(_DECAY_PERCENTILES), _DECAY_BANDS), np.nan)
    for row, lag in enumerate(_DECAY_FRAMES):
        changes = (levels[lag:] - levels[:-lag])[used[lag:] & used[:-lag]]
        if len(changes):
            steepest[row] = np.percentile(changes, _DECAY_PERCENTILES, axis=0)
    return steepest.ravel()
