"""What a reader finds, before any audio is opened."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd


class Skipped(NamedTuple):
    clip: str
    reason: str


@dataclass(frozen=True)
class Listing:
    clips: pd.DataFrame
    """`clip` (its name in the corpus) and `path`, then any annotations as text, with "" where one is unknown."""
    skipped: list[Skipped] = field(default_factory=list)


PARTITIONS = {
    **dict.fromkeys(("train", "training", "dev", "devel", "development", "val", "valid", "validation"), "development"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
