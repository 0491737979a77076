"""What `--features` names: one extractor or several, as frames or as one row for each clip."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from feature_store.errors import InputError
from feature_store.extractors import Extractor, Transform, TransformedExtractor, is_users_function, load_extractor
from feature_store.extractors._function import FunctionExtractor
from feature_store.level import Level, with_normalisation
from feature_store.runtime import user_code
from feature_store.store import Features
from feature_store.trimming import with_trimming


@dataclass(frozen=True)
class FeatureSet:
    extractors: tuple[Extractor, ...]
    framewise: bool
    """Otherwise any frames are summed up by their mean and deviation."""

    @classmethod
    def parse(cls, spelling: str, framewise: bool = False, level: Level = "keep") -> Self:
        extractors = tuple(load_extractor(word) for word in spelling.split(",") if word.strip())
        pairs = combinations(extractors, 2)
        if not extractors or any(one.name == other.name and one.spelling == other.spelling for one, other in pairs):
            raise InputError(f"--features {spelling}: name each feature set once, as in compare13,whisper.")
        if framewise and not (len(extractors) == 1 and extractors[0].framewise):
            raise InputError(f"This model takes one set of frames, such as mfcc or logmel, and not {spelling}.")
        return cls(extractors if level == "keep" else tuple(map(with_normalisation, extractors)), framewise)

    @staticmethod
    def spelling_of(features: Any) -> str:
        """Gives the text for `parse`, from names, functions or a list of either."""
        words = features if isinstance(features, list | tuple) else [features]
        return ",".join(FunctionExtractor.of(own).spelling if callable(own) else str(own) for own in words)

    @staticmethod
    def trusted(spelling: str) -> str:
        """Takes a stored model's features, and gives their spelling here if any function in it may be run."""
        words = spelling.split(",")
        for number, word in enumerate(words):
            if is_users_function(word) and word not in user_code.GIVEN:
                place, _, name = word.rpartition(":")
                words[number] = f"{user_code.import_trusted(place, f'the function {word}')}:{name}"
        return ",".join(words)

    def trimmed(self) -> Self:
        """Gives the same features of the audio without its quiet."""
        return replace(self, extractors=tuple(map(with_trimming, self.extractors)))

    def after(self, alteration: Transform) -> Self:
        """Gives the same features of the altered audio."""
        return replace(
            self, extractors=tuple(TransformedExtractor(own, alteration, "-altered") for own in self.extractors)
        )

    def __str__(self) -> str:
        return ",".join(extractor.spelling for extractor in self.extractors)

    @property
    def settings(self) -> Mapping[str, Any]:
        by_name = {name: extractor.settings for name, extractor in zip(self._names, self.extractors, strict=True)}
        return by_name if len(by_name) > 1 else self.extractors[0].settings

    @property
    def requirements(self) -> list[str]:
        return [name for extractor in self.extractors for name in extractor.requirements]

    def join(self, stored: Sequence[Features]) -> Features:
        """From each extractor's features of the same clips, those of the clips that all could measure."""
        stored = [each if self.framewise or each.values.ndim == 2 else _summed_up(each) for each in stored]
        if len(stored) == 1:
            return stored[0]
        unusable = {row: reason for each in reversed(stored) for row, reason in each.unusable.items()}
        asked = range(len(stored[0].recordings) + len(stored[0].unusable))
        kept = [np.flatnonzero([row not in unusable for row in asked if row not in each.unusable]) for each in stored]
        return Features(
            recordings=[stored[0].recordings[row] for row in kept[0]],
            values=np.hstack([each.values[rows] for each, rows in zip(stored, kept, strict=True)]),
            names=self._distinct([each.names for each in stored]),
            unusable=unusable,
            extracted=min(max(each.extracted for each in stored), len(kept[0])),
        )

    def _distinct(self, names: list[list[str]]) -> list[str]:
        return [f"{prefix}.{name}" for prefix, own in zip(self._names, names, strict=True) for name in own]

    @property
    def _names(self) -> list[str]:
        """A second encoder of one architecture is numbered, as in `hubert` and `hubert-2`."""
        names = [extractor.name for extractor in self.extractors]
        earlier = [names[:place].count(name) for place, name in enumerate(names)]
        return [f"{name}-{count + 1}" if count else name for name, count in zip(names, earlier, strict=True)]


def _summed_up(frames: Features) -> Features:
    names = [f"{name}_{statistic}" for statistic in ("mean", "deviation") for name in frames.names]
    rows = [np.r_[clip.mean(axis=0), clip.std(axis=0)] for clip in map(np.asarray, frames.values)]
    return replace(frames, values=np.array(rows, np.float32).reshape(len(rows), len(names)), names=names)
