"""The `Corpus`: usable, labelled clips with their features."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.duplicates import AUDIO_DIGEST, RECORDING_DIGEST
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.groups import bare_id
from cry_experiments.data.labels import label_keys, list_classes
from cry_experiments.data.manifest import Manifest, Skipped
from cry_experiments.data.metadata import METADATA_PREFIX, get_metadata
from cry_experiments.data.sources import Source
from cry_experiments.data.table_features import in_opensmile_set, match_columns
from feature_store.runtime.files import short_digest


@dataclass(frozen=True, kw_only=True)
class Corpus(Manifest):
    """A manifest that is ready to train on, as `load_corpus` returns it.

    Every clip is usable and labelled, and its index in `clips` is its row in `features`. The clips are ordered by
    their content alone, so that moving files changes no result. Beside a manifest's columns, they have:

    - `label`: a class as text, or in a regression a float;
    - `subject`: the infant's id, or "";
    - `partition`: `development` or `test`;
    - `fold`: the fold that the corpus gives, as text, or "";
    - `recording`: a digest that a file's segments and its duplicates share;
    - `copied`: whether another file is a duplicate of its file;
    - `group`: its subject, joined with any other that has the same recording.

    Attributes:
        source: Where the corpus came from.
        spec: Extracts exactly these features again.
        conflicting: The clips that were left out because the same audio has another label.
        metadata: All of the corpus's other columns, for the checks. `clips` has only those that may go to a tracking
            store.
        peaks: The spectrogram peaks of each recording by its digest, which identify duplicates. A table has none.
        statistics: The `RecordingStatistics` at each row of `features`. A table has none.
    """

    source: Source
    spec: FeatureSpec
    conflicting: pd.DataFrame
    metadata: pd.DataFrame
    peaks: pd.Series
    statistics: np.ndarray

    @property
    def classes(self) -> list[str]:
        """The classes in order. A regression has none."""
        return list_classes(self.clips["label"])

    @property
    def has_subjects(self) -> bool:
        """Whether every clip has a subject."""
        return bool((self.clips["subject"] != "").all())

    @property
    def fingerprint(self) -> str:
        """A digest of the clips' audio, labels and subjects, whatever their names and order."""
        clips = self.clips
        rows = zip(clips["audio"], label_keys(clips["label"]), clips["subject"].map(bare_id), strict=True)
        return short_digest(sorted(rows))

    @property
    def other_columns(self) -> pd.DataFrame:
        """The metadata that people wrote, without the prefix, and without the digests of an exported table."""
        return get_metadata(self.metadata).drop(columns=[AUDIO_DIGEST, RECORDING_DIGEST], errors="ignore")

    @property
    def unvetted_columns(self) -> list[str]:
        """The features of a table that could be anything, such as a clinical score."""
        if self.kind == "audio":
            return []
        names = self.feature_names
        is_vetted = in_opensmile_set(names) | match_columns(names, self.spec.use_columns)
        return np.array(names)[~is_vetted].tolist()

    def all_notes(self, skipped: list[Skipped]) -> list[str]:
        """Return what every report says about the corpus, and about the clips that a run left out."""
        notes: list[str] = []
        if self.source.synthetic:
            notes.append("This corpus is synthetic: its scores say nothing about real cries.")
        if skipped:
            listed = abbreviate(f"{clip} ({reason})" for clip, reason in skipped)
            notes.append(f"{count_noun(len(skipped), 'clip')} left out, all listed in skipped.csv: {listed}.")
        if withheld := [name for name in self.other_columns if METADATA_PREFIX + name not in self.clips]:
            notes.append(
                f"Not logged, as they may identify someone: the columns {abbreviate(withheld, 8)}. See --log-columns."
            )
        return notes + self.notes

    def describe(self) -> str:
        """Return its size and its classes, with a few subjects of each for the user to check."""
        subjects = count_noun(len(set(self.clips["subject"]) - {""}), "known subject")
        features = f"{count_noun(len(self.feature_names), 'feature')} ({self.spec.features})"
        lines = [f"{self.source.title}: {count_noun(len(self.clips), 'clip')} from {subjects}, {features}"]

        if not self.classes:
            lowest, median, highest = self.clips["label"].quantile([0, 0.5, 1])
            lines.append(f"  labels from {lowest:g} to {highest:g}, with a median of {median:g}")
        for name in self.classes:
            class_subjects = self.clips["subject"][self.clips["label"] == name]
            line = f"  {name}: {count_noun(len(class_subjects), 'clip')}"
            if ids := sorted(set(class_subjects) - {""}):
                line += f" from {abbreviate(map(_shorten_id, ids))}"
            lines.append(line)
        return "\n".join(lines)


def _shorten_id(subject: str) -> str:
    return subject if len(subject) <= 14 else f"{subject[:6]}…{subject[-6:]}"
