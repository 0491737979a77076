"""The clips that a reader finds, with whatever is known of them so far."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Hear
from cry_experiments.data.times import file_of
from feature_store.errors import PastTheEndError, UnusableAudioError


@dataclass(frozen=True)
class Manifest:
    clips: pd.DataFrame
    """`clip` (its name in the corpus) and `path`, then any annotations as text, with "" where one is unknown.

    Segments also have a `span` and the `file` that they are from. Extraction adds `audio`, a digest of the sound.
    """
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    kind: Literal["audio", "table"] = "audio"
    features: np.ndarray = field(default_factory=lambda: np.empty((0, 0)))
    """After extraction, the row at each clip's index. A table has them from the start, at each clip's `position`."""
    feature_names: list[str] = field(default_factory=list)
    extracted: int = 0
    """How many of the clips were not in the feature store yet."""
    hear: Hear = "recording"
    """What its features were extracted from."""

    @property
    def is_segmented(self) -> bool:
        return "span" in self.clips


class Skipped(NamedTuple):
    clip: str
    reason: str

    @property
    def file(self) -> str:
        return file_of(self.clip)


class NoCry(Skipped):
    """A recording that was read, and in which no cry was found."""


class PastTheEnd(Skipped):
    """A recording whose given segment starts after its end."""


class UnreadableMarks(Skipped):
    """A recording whose label file, or whose times in a manifest, can't be read. The reason is a whole message."""


class Conflicting(Skipped):
    """A clip whose audio has another label too."""


def list_unusable(clips: pd.DataFrame, errors: Mapping[int, UnusableAudioError]) -> list[Skipped]:
    """Gives the clips at the positions for which the feature store has errors."""
    return [
        (PastTheEnd if isinstance(error, PastTheEndError) else Skipped)(clips["clip"].iloc[row], str(error))
        for row, error in sorted(errors.items())
    ]


def leave_out(clips: pd.DataFrame, reasons: Mapping[str, pd.Series]) -> tuple[pd.DataFrame, list[Skipped]]:
    """The clips that no reason marks, and the others with the first that does."""
    first = np.select(list(reasons.values()), list(reasons), "")
    return clips[first == ""], [Skipped(clip, str(why)) for clip, why in zip(clips["clip"], first, strict=True) if why]


def format_reason_counts(skipped: list[Skipped]) -> str:
    reasons = Counter(reason for _, reason in skipped)
    return "".join(f"\n  {count_noun(clips, 'clip')} left out, {reason}" for reason, clips in reasons.items())


def once_each(manifest: Manifest, told_apart_by: Sequence[str] = ()) -> Manifest:
    """Keeps the first of a recording's rows, or none if they disagree. Rows that differ in `told_apart_by` all stay."""
    clips, skipped, keys = manifest.clips, list(manifest.skipped), ["clip", *told_apart_by]
    for (name, *_), copies in clips[clips.duplicated(keys, keep=False)].groupby(keys):
        agree = len(copies.filter(["label", "subject", "partition", "fold"]).map(casefold).drop_duplicates()) <= 1
        outcome = "the first is used" if agree else "they disagree, so none is used"
        skipped.append(Skipped(name, f"listed twice: rows {abbreviate(copies.index)}; {outcome}"))
        clips = clips.drop(copies.index[int(agree) :])
    return replace(manifest, clips=clips, skipped=skipped)


PARTITIONS = {
    **dict.fromkeys(("train", "training", "dev", "devel", "development", "val", "valid", "validation"), "development"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}


def partition_named(name: str) -> str | None:
    """`development` or `test`, for a name such as `Train` or `test_set`."""
    return PARTITIONS.get(re.sub(r"[_ -]?(set|data|dataset|split)$", "", casefold(name)))
