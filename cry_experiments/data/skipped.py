"""Clips that are left out, each with its reason."""

from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.data.times import file_of
from feature_store.errors import PastTheEndError, UnusableAudioError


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


def unusable(clips: pd.DataFrame, errors: Mapping[int, UnusableAudioError]) -> list[Skipped]:
    """Gives the clips at the positions for which the feature store has errors."""
    return [
        (PastTheEnd if isinstance(error, PastTheEndError) else Skipped)(clips["clip"].iloc[row], str(error))
        for row, error in sorted(errors.items())
    ]


def leave_out(clips: pd.DataFrame, reasons: Mapping[str, pd.Series]) -> tuple[pd.DataFrame, list[Skipped]]:
    """The clips that no reason marks, and the others with the first that does."""
    first = np.select(list(reasons.values()), list(reasons), "")
    return clips[first == ""], [Skipped(clip, str(why)) for clip, why in zip(clips["clip"], first, strict=True) if why]


def count_reasons(skipped: list[Skipped]) -> str:
    reasons = Counter(reason for _, reason in skipped)
    return "".join(f"\n  {count_noun(clips, 'clip')} left out, {reason}" for reason, clips in reasons.items())
