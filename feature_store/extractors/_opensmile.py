"""openSMILE functionals: one row of statistics for a whole clip."""

import threading
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import version
from typing import Any

import numpy as np

from feature_store.audio import SAMPLE_RATE

# openSMILE releases the GIL, and is reported to crash when threads share a process.
_ONE_AT_A_TIME = threading.Lock()


@dataclass(frozen=True)
class Functionals:
    feature_set: str

    @property
    def settings(self) -> Mapping[str, str | int]:
        return {"opensmile": version("opensmile"), "feature_set": self.feature_set, "sample_rate": SAMPLE_RATE}

    def feature_names(self) -> list[str]:
        with _ONE_AT_A_TIME:
            return list(_smile(self.feature_set).feature_names)

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        with _ONE_AT_A_TIME:
            return _smile(self.feature_set)(samples, SAMPLE_RATE).ravel().astype(np.float32)


@cache
def _smile(feature_set: str) -> Any:
    import opensmile  # slow, and not needed when every clip is in the store

    return opensmile.Smile(opensmile.FeatureSet[feature_set], opensmile.FeatureLevel.Functionals)
