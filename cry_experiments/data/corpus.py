"""The validated corpus: usable, labelled clips with their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun, sorted_names
from cry_experiments.data.duplicates import AUDIO_DIGEST, RECORDING_DIGEST
from cry_experiments.data.feature_columns import in_opensmile_set, matching
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.groups import bare_id
from cry_experiments.data.labels import is_numeric, label_keys
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.metadata import METADATA_PREFIX, get_metadata
from cry_experiments.data.sources import Source
from feature_store.runtime.files import short_digest


@dataclass(frozen=True, kw_only=True)
class Corpus(Manifest):
    """Its clips have a `label`, `subject`, `partition` and `fold`, the `recording` that copies share, and a `group`.

    Only their content decides their order.
    """

    source: Source
    spec: FeatureSpec
    """Gives exactly these features again."""
    conflicting: pd.DataFrame
    """Clips that are left out because the same audio has another label."""
    metadata: pd.DataFrame
    """All of the corpus's other columns, for the checks. `clips` has only what may go to a tracking store."""
    peaks: pd.Series
    """By the digest of each recording, what its near-copies are recognised by. A table has none."""
    statistics: np.ndarray
    """The `RecordingStatistics` at each row of `features`. A table has none."""

    @property
    def classes(self) -> list[str]:
        return [] if is_numeric(self.clips["label"]) else sorted_names(self.clips["label"])

    @property
    def has_subjects(self) -> bool:
        return bool((self.clips["subject"] != "").all())

    @property
    def fingerprint(self) -> str:
        clips = self.clips
        described = zip(clips["audio"], label_keys(clips["label"]), clips["subject"].map(bare_id), strict=True)
        return short_digest(sorted(described))

    @property
    def other_columns(self) -> pd.DataFrame:
        """Those of the `metadata` that people wrote, under their own names."""
        return get_metadata(self.metadata).drop(columns=[AUDIO_DIGEST, RECORDING_DIGEST], errors="ignore")

    @property
    def unvetted_columns(self) -> list[str]:
        """The features of a table that could be anything, such as a clinical score."""
        if self.kind == "audio":
            return []
        names = self.feature_names
        return np.array(names)[~in_opensmile_set(names) & ~matching(names, self.spec.use_columns)].tolist()

    def all_notes(self, skipped: list[Skipped]) -> list[str]:
        """Gives what every report says about the corpus, and about the clips that a run left out."""
        notes = ["This corpus is synthetic: its scores say nothing about real cries."] if self.source.synthetic else []
        if skipped:
            listed = abbreviate(f"{clip} ({reason})" for clip, reason in skipped)
            notes.append(f"{count_noun(len(skipped), 'clip')} left out, all listed in skipped.csv: {listed}.")
        if withheld := [name for name in self.other_columns if METADATA_PREFIX + name not in self.clips]:
            notes.append(
                f"Not logged, as they may identify someone: the columns {abbreviate(withheld, 8)}. See --log-columns."
            )
        return notes + self.notes

    def census(self) -> str:
        """Describes its size and its classes, with some subjects of each for the user to check."""
        subjects = count_noun(len(set(self.clips["subject"]) - {""}), "known subject")
        features = f"{count_noun(len(self.feature_names), 'feature')} ({self.spec.features})"
        lines = [f"{self.source.title}: {count_noun(len(self.clips), 'clip')} from {subjects}, {features}"]
        if not self.classes:
            lines.append(
                "  labels from {:g} to {:g}, with a median of {:g}".format(*self.clips["label"].quantile([0, 1, 0.5]))
            )
        for name in self.classes:
            own = self.clips["subject"][self.clips["label"] == name]
            names = [each if len(each) <= 14 else f"{each[:6]}…{each[-6:]}" for each in sorted(set(own) - {""})]
            lines.append(f"  {name}: {count_noun(len(own), 'clip')}" + (f" from {abbreviate(names)}" if names else ""))
        return "\n".join(lines)
