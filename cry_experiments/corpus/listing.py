"""What a reader finds, before and after its audio is opened."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.text import count


class Skipped(NamedTuple):
    clip: str
    reason: str


def leave_out(clips: pd.DataFrame, reasons: Mapping[str, pd.Series]) -> tuple[pd.DataFrame, list[Skipped]]:
    """The clips that no reason marks, and the others with the first that does."""
    first = np.select(list(reasons.values()), list(reasons), "")
    return clips[first == ""], [Skipped(clip, str(why)) for clip, why in zip(clips["clip"], first, strict=True) if why]


def tally_reasons(skipped: list[Skipped]) -> str:
    reasons = Counter(reason for _, reason in skipped)
    return "".join(f"\n  {count(clips, 'clip')} left out, {reason}" for reason, clips in reasons.items())


@dataclass(frozen=True)
class Listing:
    clips: pd.DataFrame
    """`clip` (its name in the corpus) and `path`, then any annotations as text, with "" where one is unknown."""
    skipped: list[Skipped] = field(default_factory=list)
    features: np.ndarray | None = None
    """From a feature table. Its clips have a `position` here in place of a `path`."""
    feature_names: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Measured:
    """A listing's usable clips, indexed by their rows in `features`, each with a digest of its `audio`."""

    clips: pd.DataFrame
    features: np.ndarray
    feature_names: list[str]
    feature_set: str
    skipped: list[Skipped]
    extracted: int
    notes: list[str] = field(default_factory=list)


PARTITIONS = {
    **dict.fromkeys(("train", "training", "dev", "devel", "development", "val", "valid", "validation"), "development"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
