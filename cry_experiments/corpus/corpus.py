"""The validated corpus: usable, labelled clips with their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cry_experiments.corpus.listing import Skipped
from cry_experiments.corpus.sources import Source
from cry_experiments.text import folded
from feature_store.files import fingerprint


@dataclass(frozen=True)
class Corpus:
    source: Source
    clips: pd.DataFrame
    """`clip`, `label`, `subject`, `partition`, `fold` and `audio` (a digest), in an order that only content decides.

    The index gives each clip's row in `features`.
    """
    features: np.ndarray
    feature_names: list[str]
    feature_set: str
    skipped: list[Skipped]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.clips["label"]), key=folded)

    @property
    def has_subjects(self) -> bool:
        return bool((self.clips["subject"] != "").all())

    @property
    def fingerprint(self) -> str:
        described = zip(*(self.clips[column].map(folded) for column in ("audio", "label", "subject")), strict=True)
        return fingerprint(sorted(described))

    def census(self) -> pd.DataFrame:
        """For each class, its number of clips and its subjects' names."""
        by_class = self.clips.groupby("label")["subject"]
        subjects = by_class.agg(lambda names: sorted(set(names) - {""}))
        return pd.DataFrame({"clips": by_class.size(), "subjects": subjects}).loc[self.classes]
