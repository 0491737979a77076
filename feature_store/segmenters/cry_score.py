"""How sure a detector is that a clip, heard on its own, holds a cry."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feature_store.extractors import Extractor
from feature_store.segmenters.cries import Hysteresis
from feature_store.segmenters.detector import Detector
from feature_store.segmenters.spectrogram import FRAME_RATE

_FRAMES = round(Hysteresis.min_duration_confident * FRAME_RATE)


@dataclass(frozen=True)
class CryScore(Extractor):
    """Gives the highest frame score that is held for 0.2 s, or throughout a shorter clip."""

    detector: Detector
    name = "cry_score"

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {"frames": _FRAMES, "weights": self.detector.digest}

    def feature_names(self) -> list[str]:
        return [self.name]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        scores = np.concatenate(list(self.detector.frame_scores([samples])))
        held = sliding_window_view(scores, min(_FRAMES, len(scores))).min(axis=1).max()
        return np.array([max(held, np.finfo(np.float32).tiny)], np.float32)  # 0 would count as no value
