"""What a reader finds, before and after its audio is opened."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from cry_experiments.data.skipped import Skipped


@dataclass(frozen=True)
class Manifest:
    clips: pd.DataFrame
    """`clip` (its name in the corpus) and `path`, then any annotations as text, with "" where one is unknown."""
    skipped: list[Skipped] = field(default_factory=list)
    features: np.ndarray | None = None
    """From a feature table. Its clips have a `position` here in place of a `path`."""
    feature_names: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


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
    unvetted_columns: tuple[str, ...] = ()
