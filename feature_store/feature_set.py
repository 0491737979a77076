"""What `--features` names: one extractor or several, giving frames or one row for each clip."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Self

import numpy as np

from feature_store.errors import InputError
from feature_store.extractors import Extractor, Transform, TransformedExtractor, is_users_function, load_extractor
from feature_store.extractors._function import FunctionExtractor
from feature_store.preprocessing import Level, with_normalisation, with_trimming
from feature_store.runtime import user_code
from feature_store.store import Features


@dataclass(frozen=True)
class FeatureSet:
    """The extractors whose features, side by side, make a model's input.

    A feature set's "spelling" is its text as a value of `--features`, such as "compare13,whisper".

    Attributes:
        framewise: Whether frames are kept. Otherwise they are summarised by their mean and deviation.
    """

    extractors: tuple[Extractor, ...]
    framewise: bool

    @classmethod
    def parse(cls, spelling: str, framewise: bool = False, level: Level = "keep") -> Self:
        """Return the feature set that a value of `--features` names."""
        extractors = tuple(load_extractor(word) for word in spelling.split(",") if word.strip())
        has_repeats = any(
            one.name == other.name and one.spelling == other.spelling for one, other in combinations(extractors, 2)
        )
        if not extractors or has_repeats:
            raise InputError(f"--features {spelling}: name each feature set once, as in compare13,whisper.")
        if framewise and not (len(extractors) == 1 and extractors[0].framewise):
            raise InputError(f"This model takes one set of frames, such as mfcc or logmel, and not {spelling}.")

        if level != "keep":
            extractors = tuple(with_normalisation(extractor) for extractor in extractors)
        return cls(extractors, framewise)

    @staticmethod
    def spelling_of(features: Any) -> str:
        """Return the text for `parse`, given a name, a function or a list of either."""
        items = features if isinstance(features, list | tuple) else [features]
        return ",".join(
            FunctionExtractor.from_function(item).spelling if callable(item) else str(item) for item in items
        )

    @staticmethod
    def trusted(spelling: str) -> str:
        """Return a stored model's spelling with its functions' places on this machine.

        Raises InputError if it names a function that the user hasn't trusted.
        """
        words = []
        for word in spelling.split(","):
            if is_users_function(word) and word not in user_code.GIVEN:
                place, _, name = word.rpartition(":")
                place = user_code.import_trusted(place, f"the function {word}")
                words.append(f"{place}:{name}")
            else:
                words.append(word)
        return ",".join(words)

    def trimmed(self) -> Self:
        """Return the same feature set, for audio whose quiet has been trimmed."""
        return replace(self, extractors=tuple(with_trimming(extractor) for extractor in self.extractors))

    def after(self, transform: Transform) -> Self:
        """Return the same feature set, for audio that has first been through a transform, such as an augmentation."""
        extractors = tuple(TransformedExtractor(extractor, transform, "-altered") for extractor in self.extractors)
        return replace(self, extractors=extractors)

    def __str__(self) -> str:
        return ",".join(extractor.spelling for extractor in self.extractors)

    @property
    def settings(self) -> Mapping[str, Any]:
        """The one extractor's settings or, if there are several, each one's under its name."""
        if len(self.extractors) == 1:
            return self.extractors[0].settings
        return {name: extractor.settings for name, extractor in zip(self._unique_names(), self.extractors, strict=True)}

    @property
    def requirements(self) -> list[str]:
        """The packages that the extractors import."""
        return [name for extractor in self.extractors for name in extractor.requirements]

    def join(self, results: Sequence[Features]) -> Features:
        """Put each extractor's features of the same clips side by side, keeping the clips that all could measure."""
        if not self.framewise:
            results = [result if result.values.ndim == 2 else _summarise_frames(result) for result in results]
        if len(results) == 1:
            return results[0]

        # The first extractor's reason wins.
        unusable = {clip: error for result in reversed(results) for clip, error in result.unusable.items()}

        n_clips = len(results[0].recordings) + len(results[0].unusable)
        kept_rows = []
        names: list[str] = []
        for prefix, result in zip(self._unique_names(), results, strict=True):
            measured = [clip for clip in range(n_clips) if clip not in result.unusable]
            kept_rows.append(np.flatnonzero([clip not in unusable for clip in measured]))
            names += [f"{prefix}.{name}" for name in result.names]

        return Features(
            recordings=[results[0].recordings[row] for row in kept_rows[0]],
            values=np.hstack([result.values[rows] for result, rows in zip(results, kept_rows, strict=True)]),
            names=names,
            unusable=unusable,
            extracted=min(max(result.extracted for result in results), len(kept_rows[0])),
        )

    def _unique_names(self) -> list[str]:
        """Return the extractors' names. A second encoder of one architecture is numbered, as in `hubert-2`."""
        names = []
        counts: Counter[str] = Counter()
        for extractor in self.extractors:
            counts[extractor.name] += 1
            count = counts[extractor.name]
            names.append(extractor.name if count == 1 else f"{extractor.name}-{count}")
        return names


def _summarise_frames(frames: Features) -> Features:
    """Replace each clip's frames with their mean and deviation."""
    names = [f"{name}_{statistic}" for statistic in ("mean", "deviation") for name in frames.names]
    rows = [np.r_[clip.mean(axis=0), clip.std(axis=0)] for clip in map(np.asarray, frames.values)]
    return replace(frames, values=np.array(rows, np.float32).reshape(len(rows), len(names)), names=names)
