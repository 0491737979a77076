"""Brings clips to one level, so that a recording's volume can't change its features."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feature_store.extractors import Extractor, TransformedExtractor

Level = Literal["normalise", "keep"]

# Normalising.
TARGET_DBFS = -20
NOISE_FLOOR_DBFS = -65
_MAX_PEAK = 0.99
_LEVEL_FRAME_RATE = 40
_CACHED_NOISE_LENGTH = 2**19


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
