"""The clips that a reader finds, with whatever is known of them so far."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from cry_experiments.config import Hear
from cry_experiments.data.skipped import Skipped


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
