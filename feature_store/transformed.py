"""An extractor behind a change to the audio. The store keeps its rows apart from those of the audio as it is."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from feature_store.extractors import Extractor


class Transform(Protocol):
    @property
    def settings(self) -> Mapping[str, str | float]:
        """Everything that decides what it does to a clip."""

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray: ...


class Transformed(Extractor):
    def __init__(self, extractor: Extractor, transform: Transform, suffix: str = "") -> None:
        self._extractor, self._transform = extractor, transform
        self.name, self.requirements = extractor.name + suffix, extractor.requirements
        self.framewise, self.sample_rate = extractor.framewise, extractor.sample_rate
        self.measures_pauses = extractor.measures_pauses

    @property
    def gains_from_equalising(self) -> bool:
        return self._extractor.gains_from_equalising

    @property
    def spelling(self) -> str:
        return self._extractor.spelling

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {**self._extractor.settings, **self._transform.settings}

    def feature_names(self) -> list[str]:
        return self._extractor.feature_names()

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        return self._extractor.extract(self._transform(samples, self.sample_rate))

    extract = __call__
