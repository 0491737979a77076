"""Each recording's answer, from those of its clips."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.manifest import Manifest, NoCry
from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, Task
from cry_experiments.pipeline.episodes import Crying


@dataclass(frozen=True)
class Answers:
    table: pd.DataFrame
    """`file`, `label`, `p_<class>` for each class, and `error` where a file got no label."""
    timeline: pd.DataFrame | None
    """If any recording was cut: `file`, `start`, `end`, `label` and `p_<class>` for each episode or segment."""
    notes: list[str]
    cries: pd.DataFrame | None = None
    """The single cries of the recordings whose timeline is of episodes, in the timeline's columns."""
    crying: dict[str, Crying] = field(default_factory=dict, repr=False)
    """By the names of those recordings."""

    @classmethod
    def of(
        cls, asked: Manifest, extracted: Manifest, answers: pd.DataFrame, task: Task, cryless: pd.Series | None = None
    ) -> Self:
        """`answers` has a row for each extracted clip. A recording that was cut gets the mean of those with a cry."""
        clips, timeline, notes = extracted.clips, None, list(extracted.notes)
        cryless = pd.Series(False, clips.index) if cryless is None else cryless
        files, heard = clips["file" if extracted.is_segmented else "clip"], answers[~cryless]
        if extracted.is_segmented:
            spans = [clip.span or (0, clip.seconds) for clip in clips.itertuples()]
            timeline = clips[["file"]].join(pd.DataFrame(spans, columns=["start", "end"]))
            timeline = timeline.join(_with_no_cry(heard, clips.index[cryless]))
            by_file = task.pooled(heard, files[~cryless])
        else:
            by_file = heard.set_axis(files[~cryless])
        without = pd.Index([*files[cryless], *(own.file for own in extracted.skipped if isinstance(own, NoCry))])
        by_file = _with_no_cry(by_file, without.difference(by_file.index))
        errors = {skipped.file: skipped.reason for skipped in extracted.skipped}
        # A recording with an answer has no room in its row for a reason.
        partly = [own for own in extracted.skipped if own.file in by_file.index and not isinstance(own, NoCry)]
        if partly:
            notes.append(
                f"{count_noun(len(partly), 'clip')} left out: {abbreviate(f'{clip} ({why})' for clip, why in partly)}."
            )
        table = pd.DataFrame({"file": list(dict.fromkeys([*asked.clips["clip"], *errors]))}).join(by_file, on="file")
        return cls(table.assign(error=table["file"].map(errors).where(table["label"].isna())), timeline, notes)

    def in_episodes(self, crying: dict[str, Crying], task: Task, keep_whole: bool) -> Self:
        """Puts episodes in the place of these recordings' pieces. The timeline's other rows stay if `keep_whole`."""
        if self.timeline is None or not crying:
            return self
        timelines, cries = [self.timeline[:0]], [self.timeline[:0]]
        for file, pieces in self.timeline.groupby("file", sort=False):
            if file in crying:
                pieces = pieces.sort_values("start")
                timelines.append(crying[file].episodes(pieces, task).assign(file=file))
                cries.append(crying[file].single_cries(pieces))
            elif keep_whole:
                timelines.append(pieces)
        timeline, single = (pd.concat(own[1:] or own, ignore_index=True) for own in (timelines, cries))
        table = self.table.copy()
        if HOW_OFTEN_RIGHT in table:  # it was counted on clips, and a recording of several episodes is unlike any
            table[HOW_OFTEN_RIGHT] = table[HOW_OFTEN_RIGHT].mask(table["file"].map(timeline["file"].value_counts()) > 1)
        return replace(self, table=table, timeline=timeline, cries=single, crying=crying)

    def changed(self, change: Callable[[pd.DataFrame], pd.DataFrame]) -> Self:
        """Applies a change to each of its tables."""
        timeline, cries = (None if table is None else change(table) for table in (self.timeline, self.cries))
        return replace(self, table=change(self.table), timeline=timeline, cries=cries)

    def timeline_of(self, file: str) -> list[dict[str, Any]]:
        own = (
            pd.DataFrame()
            if self.timeline is None
            else self.timeline[self.timeline["file"] == file].drop(columns="file")
        )
        return list(map(answer_as_json, own.to_dict("records")))


def _with_no_cry(answers: pd.DataFrame, rows: pd.Index) -> pd.DataFrame:
    return pd.concat([answers, pd.DataFrame({"label": NO_CRY}, rows)]) if len(rows) else answers


def answer_as_json(answer: dict[str, Any]) -> dict[str, Any]:
    """With its probabilities under one key, as JSON gives them."""
    probabilities = {key[2:]: value for key, value in answer.items() if key.startswith("p_")}
    rest = {key: None if pd.isna(value) else value for key, value in answer.items() if not key.startswith("p_")}
    return rest | {"probabilities": probabilities if sum(probabilities.values()) > 0 else None}
