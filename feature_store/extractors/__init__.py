"""Feature sets. Each public file here defines `EXTRACTOR`, and its name is the value for `--features`."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from typing import Protocol, Self

import numpy as np

from feature_store.audio import SAMPLE_RATE
from feature_store.errors import InputError, UnusableAudioError
from feature_store.runtime.plugins import installed_entry_points, load_plugin, plugin_names

ENTRY_POINTS = "cry_experiments.extractors"


class BaseExtractor(ABC):
    """Anything that the store keeps for a clip."""

    name: str
    framewise: bool = False
    """Whether a clip gets any number of rows, and not just one."""
    sample_rate: int = SAMPLE_RATE

    @property
    @abstractmethod
    def settings(self) -> Mapping[str, str | float]:
        """Everything that decides the values. A change here is a new feature set in the store."""

    @abstractmethod
    def feature_names(self) -> list[str]: ...


class StreamExtractor(BaseExtractor):
    """Hears a recording of any length as a stream."""

    framewise = True

    @abstractmethod
    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """A row for each thing that it finds. It holds only so many of the samples at a time."""


class Extractor(BaseExtractor):
    """Turns the samples of one clip into features."""

    requirements: tuple[str, ...] = ()
    """The packages that it imports, for a stored model to list."""
    measures_pauses: bool = False
    """If so, trimming cuts only the ends of its clips."""

    @property
    def gains_from_equalising(self) -> bool:
        """If so, its trimmed clips are equalised. That would falsify a measure such as the spectral slope."""
        return False

    @property
    def spelling(self) -> str:
        """The value of `--features` that gives exactly this extractor again."""
        return self.name

    def variant(self, argument: str) -> Self:
        """For `--features name:argument`."""
        raise InputError(f"The feature set {self.name} takes nothing after a colon. Leave out ':{argument}'.")

    @abstractmethod
    def __call__(self, samples: np.ndarray) -> np.ndarray:
        """One float32 value for each name, or rows of them. NaN stands for what a clip doesn't have."""

    def extract(self, samples: np.ndarray) -> np.ndarray:
        values = self(samples)
        if np.isinf(values).any() or not (self.framewise or np.nan_to_num(values).any()):
            raise UnusableAudioError("unmeasurable: the extractor gave no values for it")
        return values


def load_extractor(spelling: str) -> Extractor:
    """Gives the extractor for one word of `--features`: a built-in or installed one, or `file.py:function`."""
    from feature_store.extractors._function import FunctionExtractor  # it is an Extractor itself

    name, _, argument = (word.strip() for word in spelling.partition(":"))
    if is_users_function(spelling):
        return FunctionExtractor.named(spelling.strip())
    if name in plugin_names(__name__) or name not in installed_entry_points(ENTRY_POINTS):
        extractor = load_plugin([__name__], "feature set", name, ENTRY_POINTS).EXTRACTOR
    else:
        extractor = installed_entry_points(ENTRY_POINTS)[name].load()
    if not isinstance(extractor, Extractor):
        return FunctionExtractor(extractor, name, name)
    return extractor.variant(argument) if argument else extractor


def is_users_function(spelling: str) -> bool:
    name, colon, _ = spelling.partition(":")
    return bool(colon) and name.strip() not in (*plugin_names(__name__), *installed_entry_points(ENTRY_POINTS))


class Transform(Protocol):
    @property
    def settings(self) -> Mapping[str, str | float]:
        """Everything that decides what it does to a clip."""

    def __call__(self, samples: np.ndarray, rate: int) -> np.ndarray: ...


class TransformedExtractor(Extractor):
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
