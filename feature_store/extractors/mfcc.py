"""13 mel-frequency cepstral coefficients with their first and second deltas, 100 frames a second."""

from collections.abc import Mapping

import numpy as np
from scipy.fft import dct
from scipy.ndimage import correlate1d

from feature_store.extractors import Extractor
from feature_store.spectra import log_mel

_WINDOW = 400
_HOP = 160
_BANDS = 40
_COEFFICIENTS = 13
_RANGE_DB = 80
"""Levels are clipped this far below the highest. Digital silence would otherwise lie far from every real frame."""
_SLOPE_OF_NINE_FRAMES = np.arange(-4, 5) / 60


class Mfcc(Extractor):
    """Gives a row of coefficients and their deltas for each frame."""

    name = "mfcc"
    framewise = True

    @property
    def settings(self) -> Mapping[str, int]:
        return {"sample_rate": self.sample_rate, "window": _WINDOW, "hop": _HOP, "bands": _BANDS, "range": _RANGE_DB}

    def feature_names(self) -> list[str]:
        return [f"mfcc{number}{kind}" for kind in ("", "_delta", "_delta2") for number in range(_COEFFICIENTS)]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        decibels = log_mel(samples, self.sample_rate, _WINDOW, _HOP, _BANDS)
        cepstra = dct(decibels.clip(min=decibels.max() - _RANGE_DB), norm="ortho")[:, :_COEFFICIENTS]
        deltas = _deltas(cepstra)
        return np.hstack([cepstra, deltas, _deltas(deltas)])


def _deltas(frames: np.ndarray) -> np.ndarray:
    return correlate1d(frames, _SLOPE_OF_NINE_FRAMES, axis=0, mode="nearest")


EXTRACTOR = Mfcc()
