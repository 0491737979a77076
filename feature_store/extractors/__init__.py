"""Feature sets. Each public file here defines `EXTRACTOR`, and its name is the value for `--features`."""

from collections.abc import Mapping
from typing import Protocol

import numpy as np

from feature_store.errors import UnusableAudioError
from feature_store.plugins import load_plugin


class Extractor(Protocol):
    @property
    def name(self) -> str: ...

    @property
    def framewise(self) -> bool:
        """Whether a clip gets any number of rows, and not just one."""

    @property
    def settings(self) -> Mapping[str, str | int]:
        """Everything that decides the values. A change here is a new feature set in the store."""

    def feature_names(self) -> list[str]: ...

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """One float32 value for each name, or rows of them, from mono samples at `audio.SAMPLE_RATE`."""


def load_extractor(name: str) -> Extractor:
    return load_plugin(__name__, "feature set", name).EXTRACTOR


def measure(extractor: Extractor, samples: np.ndarray) -> np.ndarray:
    """A clip's features, which are never NaN or all zero."""
    values = extractor(samples)
    if not np.isfinite(values).all() or not (extractor.framewise or values.any()):
        raise UnusableAudioError("unmeasurable: the extractor gave no values for it")
    return values
