"""Extractors, which turn audio into features: their base classes, and how one is found by name.

To add one, put a file here that defines `EXTRACTOR`. The file's name becomes its value for `--features`.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from importlib import import_module
from typing import Protocol, Self

import numpy as np

from feature_store.audio import SAMPLE_RATE
from feature_store.errors import InputError, UnusableAudioError, unknown_name_error
from feature_store.runtime.user_code import installed_entry_points, plugin_names

ENTRY_POINTS = "cry_experiments.extractors"
_SHARED_FILES = {
    **dict.fromkeys(("compare13", "compare16", "egemaps"), "_opensmile"),
    **dict.fromkeys(("wav2vec2", "hubert", "wavlm"), "wav2vec2"),
}
"""Extractors that differ in a few words share a file, which has them in `EXTRACTORS`."""


class BaseExtractor(ABC):
    """Anything whose output the store can keep for a clip. Subclass `Extractor` or `StreamExtractor`.

    Attributes:
        name: The start of its folder's name in the store.
        framewise: Whether a clip gets any number of rows, and not just one.
        sample_rate: The rate of the samples that it is given.
    """

    name: str
    framewise: bool = False
    sample_rate: int = SAMPLE_RATE

    @property
    @abstractmethod
    def settings(self) -> Mapping[str, str | float]:
        """Everything that decides the values. A change here makes a new feature set in the store."""

    @abstractmethod
    def feature_names(self) -> list[str]:
        """Return the name of each column."""


class Extractor(BaseExtractor):
    """Turns the samples of one clip into features.

    Attributes:
        requirements: The packages that it imports, for a stored model to list.
        measures_pauses: Whether its features describe pauses. If so, trimming cuts only the ends of its clips.
    """

    requirements: tuple[str, ...] = ()
    measures_pauses: bool = False

    @property
    def gains_from_equalising(self) -> bool:
        """Whether its trimmed clips are equalised too. That would falsify a measure such as the spectral slope."""
        return False

    @property
    def spelling(self) -> str:
        """The value of `--features` that gives exactly this extractor again."""
        return self.name

    def variant(self, argument: str) -> Self:
        """Return the extractor for `--features name:argument`."""
        raise InputError(f"The feature set {self.name} takes nothing after a colon. Leave out ':{argument}'.")

    @abstractmethod
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """Return one float32 value for each name, or rows of them. NaN stands for what a clip doesn't have."""

    def extract(self, samples: np.ndarray) -> np.ndarray:
        """Return a clip's features. Raises UnusableAudioError if any is infinite, or its one row is all 0 or NaN."""
        values = self(samples)
        is_empty_row = not self.framewise and not np.nan_to_num(values).any()
        if is_empty_row or np.isinf(values).any():
            raise UnusableAudioError("unmeasurable: the extractor gave no values for it")
        return values


class StreamExtractor(BaseExtractor):
    """Reads a recording of any length block by block, holding only a bounded part of it in memory."""

    framewise = True

    @abstractmethod
    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """Return a row for each item that it finds in a recording, such as a cry or a spectrogram peak."""


class Transform(Protocol):
    """A change to a clip's audio before its features are extracted: trimming, normalisation or an augmentation."""

    @property
    def settings(self) -> Mapping[str, str | float]:
        """Everything that decides what it does to a clip."""

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray: ...


class TransformedExtractor(Extractor):
    """Applies a `Transform` to each clip, and then another extractor.

    Its settings include the transform's, so the store keeps its rows apart from those of the unchanged audio.
    """

    def __init__(self, extractor: Extractor, transform: Transform, suffix: str = "") -> None:
        self._extractor = extractor
        self._transform = transform
        self.name = extractor.name + suffix
        self.requirements = extractor.requirements
        self.framewise = extractor.framewise
        self.sample_rate = extractor.sample_rate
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

    def extract(self, samples: np.ndarray) -> np.ndarray:
        return self(samples)  # the inner extractor has checked the values, by its rules


def extractor_names() -> list[str]:
    """Return the names of the built-in extractors, without importing any."""
    return sorted({*_SHARED_FILES, *plugin_names(__name__)})


def load_extractor(spelling: str) -> Extractor:
    """Return the extractor for one word of `--features`: a built-in or installed one, or `file.py:function`."""
    from feature_store.extractors._function import FunctionExtractor  # it imports this module for its base class

    if is_users_function(spelling):
        return FunctionExtractor.from_spelling(spelling.strip())

    name, _, argument = (word.strip() for word in spelling.partition(":"))
    if name in _SHARED_FILES:
        extractor = import_module(f"{__name__}.{_SHARED_FILES[name]}").EXTRACTORS[name]
    elif name in plugin_names(__name__):
        extractor = import_module(f"{__name__}.{name}").EXTRACTOR
    elif name in installed_entry_points(ENTRY_POINTS):
        extractor = installed_entry_points(ENTRY_POINTS)[name].load()
    else:
        raise unknown_name_error("feature set", name, [*extractor_names(), *installed_entry_points(ENTRY_POINTS)])

    if not isinstance(extractor, Extractor):
        return FunctionExtractor(extractor, name, spelling=name)
    return extractor.variant(argument) if argument else extractor


def is_users_function(spelling: str) -> bool:
    """Return whether a word of `--features` is `place:function`, and not a known extractor with an argument."""
    if ":" not in spelling:
        return False
    name = spelling.partition(":")[0].strip()
    return name not in extractor_names() and name not in installed_entry_points(ENTRY_POINTS)
