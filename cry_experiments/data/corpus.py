"""The validated corpus: usable, labelled clips with their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cry_experiments.data.groups import bare_id
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.sources import Source
from cry_experiments.text import folded, in_order
from feature_store.runtime.files import fingerprint


@dataclass(frozen=True)
class Corpus:
    source: Source
    clips: pd.DataFrame
    """`clip`, `label`, `subject`, `partition`, `fold`, `audio` (a digest), and those of `with_recordings`.

    Segments also have a `file` and a `span`.
    Only content decides the order. The index gives each clip's row in `features`.
    """
    conflicting: pd.DataFrame
    """Clips that are left out because the same audio has another label."""
    features: np.ndarray
    feature_names: list[str]
    feature_set: str
    peaks: pd.Series
    """By the digest of each recording, what its near-copies are recognised by."""
    skipped: list[Skipped]
    notes: list[str]
    statistics: np.ndarray | None = None
    """The `RecordingStatistics` at each row of `features`. A feature table has none."""
    unvetted_columns: tuple[str, ...] = ()
    """The features of a table that could be anything, such as a clinical score."""

    @property
    def classes(self) -> list[str]:
        return in_order(self.clips["label"])

    @property
    def has_subjects(self) -> bool:
        return bool((self.clips["subject"] != "").all())

    @property
    def fingerprint(self) -> str:
        clips = self.clips
        described = zip(clips["audio"], clips["label"].map(folded), clips["subject"].map(bare_id), strict=True)
        return fingerprint(sorted(described))

    def census(self) -> pd.DataFrame:
        """For each class, its number of clips and its subjects' names."""
        by_class = self.clips.groupby("label")["subject"]
        subjects = by_class.agg(lambda names: sorted(set(names) - {""}))
        return pd.DataFrame({"clips": by_class.size(), "subjects": subjects}).loc[self.classes]
