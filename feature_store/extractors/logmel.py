"""A log-mel spectrogram: 128 bands in decibels, 86 frames a second."""

from collections.abc import Mapping

import numpy as np

from feature_store.extractors import Extractor
from feature_store.spectra import log_mel

_WINDOW = 1024
_HOP = 256
_BANDS = 128


class LogMel(Extractor):
    """Gives a row of mel bands for each frame."""

    name = "logmel"
    framewise = True
    sample_rate = 22_050

    @property
    def settings(self) -> Mapping[str, int]:
        return {"sample_rate": self.sample_rate, "window": _WINDOW, "hop": _HOP, "bands": _BANDS}

    def feature_names(self) -> list[str]:
        return [f"mel{band}" for band in range(_BANDS)]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return log_mel(samples, self.sample_rate, _WINDOW, _HOP, _BANDS)


EXTRACTOR = LogMel()
