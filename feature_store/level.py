"""Brings clips to one level, so that a recording's volume can't change its features."""

from collections.abc import Mapping
from functools import cache
from typing import Literal

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feature_store.extractors import Extractor, TransformedExtractor

Level = Literal["normalise", "keep"]
TARGET_DBFS = -20
NOISE_FLOOR_DBFS = -65
_HIGHEST_PEAK = 0.99
_FRAMES_A_SECOND = 40
_SAMPLES_KEPT = 2**19


def loud_level(samples: np.ndarray, rate: int) -> float:
    """Gives the RMS amplitude of a clip's loud frames."""
    frame = rate // _FRAMES_A_SECOND
    return np.percentile(sliding_window_view(samples, frame)[::frame].std(axis=1), 95)


def normalise(samples: np.ndarray, rate: int) -> np.ndarray:
    """Scales a clip so that its loud frames are at the target level, or lower if a peak would be clipped."""
    loud = loud_level(samples, rate)
    return samples / np.float32(max(loud / 10 ** (TARGET_DBFS / 20), np.abs(samples).max() / _HIGHEST_PEAK))


def add_noise_floor(samples: np.ndarray) -> np.ndarray:
    """Adds the same faint noise to every clip.

    A quieter recording has more rounding noise, or exact zeros, in its pauses. Log spectra would tell them apart.
    """
    noise = _kept_noise_floor() if len(samples) <= _SAMPLES_KEPT else _noise_floor(len(samples))
    return samples + noise[: len(samples)]


def _noise_floor(length: int) -> np.ndarray:
    """A longer one starts with the same values."""
    noise = np.random.RandomState(0).standard_normal(length)  # unlike a Generator's, its values are frozen
    return (noise * 10 ** (NOISE_FLOOR_DBFS / 20)).astype(np.float32)


@cache
def _kept_noise_floor() -> np.ndarray:
    return _noise_floor(_SAMPLES_KEPT)


class _Normalisation:
    @property
    def settings(self) -> Mapping[str, float]:
        return {"level": TARGET_DBFS, "noise_floor": NOISE_FLOOR_DBFS}

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray:
        return add_noise_floor(normalise(samples, rate))


def with_normalisation(extractor: Extractor) -> Extractor:
    """Gives an extractor that hears its clips at one level."""
    return TransformedExtractor(extractor, _Normalisation())
