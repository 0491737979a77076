"""What has changed between two versions of a corpus: the clips that were added, removed and relabelled."""

from dataclasses import dataclass

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import label_keys

_CHANGES = {
    "label": "relabelled",
    "subject": "given another subject",
    "partition": "moved to another partition",
    "fold": "moved to another fold",
    "row_sha256": "given other feature values",
}


@dataclass(frozen=True)
class Changes:
    """The differences between an earlier and a later table of clips.

    Each table has `clip`, `label` and `subject`, and is indexed by what a clip is known by, such as its digest.

    Attributes:
        noun: What a row is called, such as `clip` or `recording`.
    """

    earlier: pd.DataFrame
    later: pd.DataFrame
    noun: str = "clip"

    @property
    def table(self) -> pd.DataFrame:
        """A row for each change: its kind, the clip, its subject, and any value before and after."""
        earlier = self.earlier[~self.earlier.index.duplicated()]
        later = self.later[~self.later.index.duplicated()]
        added = later[~later.index.isin(earlier.index)]
        removed = earlier[~earlier.index.isin(later.index)]
        parts = [
            added.assign(change="added", before="", after=added["label"]),
            removed.assign(change="removed", before=removed["label"], after=""),
        ]

        after = later.drop(added.index)
        before = earlier.loc[after.index]
        for column, change in _CHANGES.items():
            if column in before and column in after:
                differs = _keys(before[column]) != _keys(after[column])
                parts.append(after.assign(change=change, before=before[column], after=after[column])[differs])
        columns = ["change", "clip", "subject", "before", "after"]
        return pd.concat([part[columns].astype("str") for part in parts], ignore_index=True)

    def describe(self) -> list[str]:
        """Return a phrase for each kind of change, such as '2 clips relabelled (a.wav from hunger to pain, ...)'."""
        phrases = []
        for change, rows in self.table.groupby("change", sort=False):
            names = rows["clip"]
            if change in (_CHANGES["label"], _CHANGES["subject"]):
                names = names + " from '" + rows["before"] + "' to '" + rows["after"] + "'"
            phrase = f"{count_noun(len(rows), self.noun)} {change} ({abbreviate(names)})"

            others = self.earlier if change == "added" else self.later
            is_whole_subject = ~rows["subject"].map(subject_key).isin(["", *others["subject"].map(subject_key)])
            subjects = sorted(set(rows["subject"][is_whole_subject]))
            if subjects:
                whole = count_noun(len(subjects), "whole subject")
                phrase += f", among them {whole} ({abbreviate(subjects)})"
            phrases.append(phrase)
        return phrases


def _keys(values: pd.Series) -> pd.Series:
    """Return text that is equal for the spellings of one value."""
    return values.map(subject_key) if values.name == "subject" else label_keys(values)
