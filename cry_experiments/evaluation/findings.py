"""What is wrong with a corpus, as far as can be told without training."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import classes_or_all
from cry_experiments.evaluation.intervals import FEW_SUBJECTS


@dataclass(frozen=True)
class Findings:
    clips: pd.DataFrame
    """All usable, labelled clips, with `audio`, `recording` and `copied`."""

    @cached_property
    def _named(self) -> pd.DataFrame:
        named = self.clips[self.clips["subject"] != ""]
        return named.assign(key=named["subject"].map(subject_key))

    @property
    def subjects(self) -> int:
        return self._named["key"].nunique()

    @property
    def clips_without_subject(self) -> int:
        return len(self.clips) - len(self._named)

    @cached_property
    def per_class(self) -> pd.DataFrame:
        clips = self.clips.groupby(classes_or_all(self.clips["label"])).size()
        of_subject = self._named.groupby([classes_or_all(self._named["label"]), "key"]).size().groupby(level=0)
        columns = {
            "clips": clips,
            "subjects": of_subject.size().reindex(clips.index, fill_value=0),
            "largest subject's share": (of_subject.max() / clips).map(_percentage),
        }
        return pd.DataFrame(columns).rename_axis("class")

    @property
    def small_classes(self) -> list[str]:
        return list(self.per_class.index[self.per_class["subjects"].between(1, FEW_SUBJECTS - 1)])

    @property
    def can_leak(self) -> bool:
        return bool(((self._named["partition"] == "test") | (self._named["fold"] != "")).any())

    @cached_property
    def leaked_subjects(self) -> pd.DataFrame:
        """Those on both sides of the corpus's own partition, or in several of its own folds."""
        named = self._named
        places = named["partition"].mask(
            (named["partition"] != "test") & (named["fold"] != ""), "fold " + named["fold"]
        )
        rows = [
            (named["subject"][own.index].iloc[0], ", ".join(f"{place}: {n}" for place, n in own.value_counts().items()))
            for _, own in places.groupby(named["key"])
            if own.nunique() > 1
        ]
        return pd.DataFrame(rows, columns=["subject", "clips"])

    @cached_property
    def duplicates(self) -> pd.DataFrame:
        """A row for each clip that has a copy."""
        copies = self.clips[self.clips["copied"]].sort_values(["recording", "clip"])
        columns = {
            "group": pd.factorize(copies["recording"])[0] + 1,
            "kind": copies["audio"].duplicated(keep=False).map({True: "identical", False: "near-copy"}),
            "conflicting": copies.groupby("recording")["label"].transform("nunique") > 1,
        }
        return copies.assign(**columns)[["group", "clip", "label", "subject", "partition", "kind", "conflicting"]]

    def counts(self) -> dict[str, int]:
        return {
            "clips": len(self.clips),
            "subjects": self.subjects,
            "duplicate_groups": self.duplicates["group"].nunique(),
            "conflicting_groups": self.duplicates["group"][self.duplicates["conflicting"]].nunique(),
            "leaked_subjects": len(self.leaked_subjects),
        }


def _percentage(share: float) -> str:
    return "" if pd.isna(share) else f"{share:.0%}"
