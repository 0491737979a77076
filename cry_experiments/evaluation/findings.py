"""What is wrong with a corpus, as far as can be seen without training: small classes, leaks and duplicates."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import classes_or_all
from cry_experiments.evaluation.intervals import FEW_SUBJECTS


@dataclass(frozen=True)
class Findings:
    """The counts and tables of an audit that need no model."""

    clips: pd.DataFrame
    """All usable, labelled clips, with the columns `audio`, `recording` and `copied`."""

    @property
    def subjects(self) -> int:
        """The number of known subjects."""
        return self._clips_with_subject["key"].nunique()

    @property
    def clips_without_subject(self) -> int:
        return len(self.clips) - len(self._clips_with_subject)

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """A row for each class, with its clips, its subjects, and the share of its clips that one subject has."""
        known = self._clips_with_subject
        clips = self.clips.groupby(classes_or_all(self.clips["label"])).size()
        subject_sizes = known.groupby([classes_or_all(known["label"]), "key"]).size().groupby(level=0)
        columns = {
            "clips": clips,
            "subjects": subject_sizes.size().reindex(clips.index, fill_value=0),
            "largest subject's share": (subject_sizes.max() / clips).map(_format_percentage),
        }
        return pd.DataFrame(columns).rename_axis("class")

    @property
    def small_classes(self) -> list[str]:
        """The classes that have known subjects, but few."""
        return list(self.per_class.index[self.per_class["subjects"].between(1, FEW_SUBJECTS - 1)])

    @property
    def can_leak(self) -> bool:
        """Whether the corpus comes with a test part or folds, which a subject could straddle."""
        known = self._clips_with_subject
        return bool(((known["partition"] == "test") | (known["fold"] != "")).any())

    @cached_property
    def leaked_subjects(self) -> pd.DataFrame:
        """A row for each subject on both sides of the partition, or in several folds, that the corpus comes with."""
        known = self._clips_with_subject
        is_in_a_fold = (known["partition"] != "test") & (known["fold"] != "")
        places = known["partition"].mask(is_in_a_fold, "fold " + known["fold"])

        rows = []
        for _, clips in known.assign(place=places).groupby("key"):
            if clips["place"].nunique() > 1:
                counts = ", ".join(f"{place}: {count}" for place, count in clips["place"].value_counts().items())
                rows.append((clips["subject"].iloc[0], counts))
        return pd.DataFrame(rows, columns=["subject", "clips"])

    @cached_property
    def duplicates(self) -> pd.DataFrame:
        """A row for each clip that has a duplicate."""
        clips = self.clips[self.clips["copied"]].sort_values(["recording", "clip"])
        table = clips.assign(
            group=pd.factorize(clips["recording"])[0] + 1,
            kind=clips["audio"].duplicated(keep=False).map({True: "identical", False: "near-copy"}),
            conflicting=clips.groupby("recording")["label"].transform("nunique") > 1,
        )
        return table[["group", "clip", "label", "subject", "partition", "kind", "conflicting"]]

    def counts(self) -> dict[str, int]:
        """Return the counts that an audit logs."""
        return {
            "clips": len(self.clips),
            "subjects": self.subjects,
            "duplicate_groups": self.duplicates["group"].nunique(),
            "conflicting_groups": self.duplicates["group"][self.duplicates["conflicting"]].nunique(),
            "leaked_subjects": len(self.leaked_subjects),
        }

    @cached_property
    def _clips_with_subject(self) -> pd.DataFrame:
        clips = self.clips[self.clips["subject"] != ""]
        return clips.assign(key=clips["subject"].map(subject_key))


def _format_percentage(share: float) -> str:
    return "" if pd.isna(share) else f"{share:.0%}"
