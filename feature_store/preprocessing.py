"""Prepares a clip for extraction, so that neither its volume nor its quiet can change its features.

Trimming cuts the quiet before, after and between its sounds to a short, fixed length, and may equalise what is left.
Normalising then brings all clips to one level.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.ndimage import binary_dilation, gaussian_filter1d, grey_opening, median_filter

from feature_store.extractors import Extractor, TransformedExtractor
from feature_store.spectra import apply_filter, power_spectra

Level = Literal["normalise", "keep"]

# Normalising.
TARGET_DBFS = -20
NOISE_FLOOR_DBFS = -65
_MAX_PEAK = 0.99
_LEVEL_FRAME_RATE = 40
_CACHED_NOISE_LENGTH = 2**19

# Trimming.
MAX_PAUSE_SECONDS = 0.16
_FRAME_RATE = 100
_MARGIN_FRAMES = round(MAX_PAUSE_SECONDS * _FRAME_RATE / 2)
"""How much is kept on each side of a sound."""

# A telephone keeps this band, so the sample rate doesn't move the cuts, and neither does a hum.
_MIN_HERTZ = 250
_MAX_HERTZ = 3400

# These levels are relative to the clip's loudest sound.
_LOUD_DB = -18
_FAINT_DB = -35
_SILENT_DB = -90
_PROMINENCE_DB = 8
"""How far a faint sound must rise above its background."""

# How long each kind of sound lasts.
_CLICK_FRAMES = 5
_CRY_FRAMES = 21
_STEADY_NOISE_FRAMES = 151

# Equalising.
_SMOOTHING_HERTZ = 300
_MAX_BOOST_DB = 30


def with_normalisation(extractor: Extractor) -> Extractor:
    """Return an extractor that first brings each clip to the target level, and adds the noise floor."""
    return TransformedExtractor(extractor, _Normalisation())


class _Normalisation:
    @property
    def settings(self) -> Mapping[str, float]:
        return {"level": TARGET_DBFS, "noise_floor": NOISE_FLOOR_DBFS}

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        return add_noise_floor(normalise(samples, rate))


def normalise(samples: np.ndarray, rate: int) -> np.ndarray:
    """Scale a clip so that its loud frames are at the target level, or lower if a peak would be clipped."""
    over_target = loud_level(samples, rate) / 10 ** (TARGET_DBFS / 20)
    over_max_peak = np.abs(samples).max() / _MAX_PEAK
    return samples / np.float32(max(over_target, over_max_peak))


def loud_level(samples: np.ndarray, rate: int) -> float:
    """Return the RMS amplitude of a clip's loud frames."""
    frame_length = rate // _LEVEL_FRAME_RATE
    frames = sliding_window_view(samples, frame_length)[::frame_length]
    return np.percentile(frames.std(axis=1), 95)


def add_noise_floor(samples: np.ndarray) -> np.ndarray:
    """Add the same faint noise to every clip.

    A quieter recording has more rounding noise, or exact zeros, in its pauses. Log spectra would tell them apart.
    """
    noise = _cached_noise_floor() if len(samples) <= _CACHED_NOISE_LENGTH else _make_noise_floor(len(samples))
    return samples + noise[: len(samples)]


def _make_noise_floor(length: int) -> np.ndarray:
    """Return the noise. At any length, it starts with the same values."""
    noise = np.random.RandomState(0).standard_normal(length)  # unlike a Generator's, its values are frozen
    return (noise * 10 ** (NOISE_FLOOR_DBFS / 20)).astype(np.float32)


@cache
def _cached_noise_floor() -> np.ndarray:
    return _make_noise_floor(_CACHED_NOISE_LENGTH)


def with_trimming(extractor: Extractor) -> Extractor:
    """Return an extractor that first trims each clip, and equalises it if the extractor gains from that."""
    return TransformedExtractor(extractor, _Trimming(extractor.measures_pauses, extractor.gains_from_equalising))


@dataclass(frozen=True)
class _Trimming:
    keep_pauses: bool
    equalise: bool

    @property
    def settings(self) -> Mapping[str, float]:
        # A change to `trim` or `equalise` needs a new method number, and stored models need the old method.
        return {"trimming_method": 1, "keep_pauses": self.keep_pauses, "equalise": self.equalise}

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        trimmed = trim(samples, rate, self.keep_pauses)
        return equalise(trimmed, rate) if self.equalise else trimmed


def trim(samples: np.ndarray, rate: int, keep_pauses: bool = False) -> np.ndarray:
    """Keep a clip's sounds, with a margin on each side. Where the clip ends too soon for that, silence is added.

    Quiet is found by its level, and not by the cry detector, so a cry that the detector would miss is kept.
    """
    sounding = np.pad(_find_sounding_frames(samples, rate), _MARGIN_FRAMES)
    kept = binary_dilation(sounding, iterations=_MARGIN_FRAMES)
    if keep_pauses:
        first, last = np.flatnonzero(kept)[[0, -1]]
        kept[first:last] = True

    hop = rate // _FRAME_RATE
    padded = np.pad(samples, (_MARGIN_FRAMES * hop + hop // 2, (_MARGIN_FRAMES + 1) * hop))
    return padded[: len(kept) * hop][np.repeat(kept, hop)]


def equalise(samples: np.ndarray, rate: int) -> np.ndarray:
    """Give every clip the same long-term spectrum, which undoes most of a microphone's response.

    The spectrum is smoothed over several hundred hertz, so the harmonics keep their shape. It falls by 6 dB an octave.
    """
    power, hertz = power_spectra(samples, rate, rate // 100)
    spectrum = gaussian_filter1d(power.mean(axis=0), _SMOOTHING_HERTZ / hertz[1])
    spectrum = spectrum / spectrum.max() + 10 ** (-_MAX_BOOST_DB / 10)
    gain = 1 / np.sqrt(spectrum * (1 + (hertz / 1000) ** 2))

    flattened = apply_filter(samples, rate, lambda frequencies: np.interp(frequencies, hertz, gain))
    return (flattened * samples.std() / flattened.std()).astype(samples.dtype)


def _find_sounding_frames(samples: np.ndarray, rate: int) -> np.ndarray:
    """Mark each 10 ms that is nearly as loud as the loudest sound, or is fainter but stands out of its background."""
    power, hertz = power_spectra(samples, rate, rate // _FRAME_RATE)
    in_band = (hertz > _MIN_HERTZ) & (hertz < _MAX_HERTZ)
    levels = 10 * np.log10(power[:, in_band].sum(axis=1) + 1e-20)
    levels = median_filter(levels, _CLICK_FRAMES, mode="mirror")
    levels -= median_filter(levels, _CRY_FRAMES, mode="mirror").max()

    stands_out = levels > np.maximum(_FAINT_DB, _background_levels(levels) + _PROMINENCE_DB)
    return (levels > _LOUD_DB) | stands_out


def _background_levels(levels: np.ndarray) -> np.ndarray:
    """Return the level that lasts around each frame. Digital silence is no background, or any noise would stand out."""
    recorded = np.flatnonzero(~binary_dilation(levels < _SILENT_DB, iterations=_CLICK_FRAMES))
    if not len(recorded):
        return np.full(len(levels), _SILENT_DB)

    # The first and the last level are taken to go on, so that a short stretch of noise at an end is steady too.
    frames = np.arange(-_STEADY_NOISE_FRAMES, len(levels) + _STEADY_NOISE_FRAMES)
    lasting = grey_opening(np.interp(frames, recorded, levels[recorded]), _STEADY_NOISE_FRAMES)
    return lasting[_STEADY_NOISE_FRAMES:-_STEADY_NOISE_FRAMES]
