"""The result of `Pipeline.predict`: each recording's answer, from those of its clips."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.extraction import NO_CRY
from cry_experiments.data.manifest import Manifest, NoCry
from cry_experiments.evaluation.task import HOW_OFTEN_RIGHT, Task
from cry_experiments.pipeline.episodes import Crying


@dataclass(frozen=True)
class Answers:
    """A model's answers for some recordings.

    Attributes:
        table: For each recording: `file`, `label`, `p_<class>` for each class, and `error` if it got no label.
        timeline: If any recording was cut: `file`, `start`, `end`, `label` and `p_<class>` for each episode or segment.
        notes: What the user should be told of the input.
        cries: The single cries of the recordings whose timeline is of episodes, in the timeline's columns.
        crying: The crying in those recordings, by their names.
        by_clip: The `file` and the answer of each clip or segment with a cry, as the model gave it.
    """

    table: pd.DataFrame
    timeline: pd.DataFrame | None
    notes: list[str]
    cries: pd.DataFrame | None = None
    crying: dict[str, Crying] = field(default_factory=dict, repr=False)
    by_clip: pd.DataFrame = field(default_factory=pd.DataFrame, repr=False)

    @classmethod
    def from_clips(
        cls, asked: Manifest, extracted: Manifest, by_clip: pd.DataFrame, task: Task, cryless: pd.Series | None = None
    ) -> Self:
        """Answer each recording that was `asked` about. One that was cut gets the mean of its clips with a cry.

        `by_clip` has an answer for each extracted clip, and `cryless` marks those that hold no cry.
        """
        clips = extracted.clips
        if cryless is None:
            cryless = pd.Series(False, clips.index)
        with_cry = by_clip[~cryless]

        if extracted.is_segmented:
            files = clips["file"]
            by_file = task.pooled(with_cry, files[~cryless])
            timeline = _segment_times(clips).join(_append_no_cry(with_cry, clips.index[cryless]))
        else:
            files = clips["clip"]
            by_file = with_cry.set_axis(files[~cryless])
            timeline = None

        skipped_as_cryless = [skipped.file for skipped in extracted.skipped if isinstance(skipped, NoCry)]
        cryless_files = pd.Index([*files[cryless], *skipped_as_cryless]).difference(by_file.index)
        by_file = _append_no_cry(by_file, cryless_files)

        errors = {skipped.file: skipped.reason for skipped in extracted.skipped}
        all_files = list(dict.fromkeys([*asked.clips["clip"], *errors]))
        table = pd.DataFrame({"file": all_files}).join(by_file, on="file")
        table = table.assign(error=table["file"].map(errors).where(table["label"].isna()))
        notes = [*extracted.notes, *_describe_skipped_segments(extracted, by_file.index)]
        return cls(table, timeline, notes, by_clip=with_cry.assign(file=files[~cryless]))

    def in_episodes(self, crying: dict[str, Crying], task: Task, keep_others: bool) -> Self:
        """Put episodes in the place of these recordings' pieces. `keep_others` keeps the rest of the timeline."""
        if self.timeline is None or not crying:
            return self

        timelines = []
        cries = []
        for file, pieces in self.timeline.groupby("file", sort=False):
            if file in crying:
                pieces = pieces.sort_values("start")
                timelines.append(crying[file].episodes(pieces, task).assign(file=file))
                cries.append(crying[file].single_cries(pieces))
            elif keep_others:
                timelines.append(pieces)
        no_rows = [self.timeline[:0]]
        timeline = pd.concat(timelines or no_rows, ignore_index=True)
        single_cries = pd.concat(cries or no_rows, ignore_index=True)

        table = self.table.copy()
        if HOW_OFTEN_RIGHT in table:  # it was counted on clips, and a recording of several episodes is unlike any
            n_episodes = table["file"].map(timeline["file"].value_counts())
            table[HOW_OFTEN_RIGHT] = table[HOW_OFTEN_RIGHT].mask(n_episodes > 1)
        return replace(self, table=table, timeline=timeline, cries=single_cries, crying=crying)

    def map_tables(self, function: Callable[[pd.DataFrame], pd.DataFrame]) -> Self:
        """Return these answers with a function applied to `table`, `timeline` and `cries`."""
        return replace(
            self,
            table=function(self.table),
            timeline=None if self.timeline is None else function(self.timeline),
            cries=None if self.cries is None else function(self.cries),
        )

    def timeline_of(self, file: str) -> list[dict[str, Any]]:
        """Return one recording's part of the timeline, as JSON gives it."""
        if self.timeline is None:
            return []
        rows = self.timeline[self.timeline["file"] == file].drop(columns="file")
        return [answer_as_json(row) for row in rows.to_dict("records")]


def is_answered(answers: pd.DataFrame) -> pd.Series:
    """Mark the rows that the model answered. `no cry` is such an answer where it is a class, and has a probability."""
    is_class = answers.reindex(columns=[f"p_{NO_CRY}"]).iloc[:, 0].notna()
    return answers["label"].notna() & ((answers["label"] != NO_CRY) | is_class)


def answer_as_json(answer: dict[str, Any]) -> dict[str, Any]:
    """Return a row of answers with its probabilities under one key, and None for what is missing."""
    result: dict[str, Any] = {}
    probabilities = {}
    for key, value in answer.items():
        if key.startswith("p_"):
            probabilities[key.removeprefix("p_")] = value
        else:
            result[key] = None if pd.isna(value) else value
    result["probabilities"] = probabilities if sum(probabilities.values()) > 0 else None
    return result


def _segment_times(clips: pd.DataFrame) -> pd.DataFrame:
    spans = [clip.span or (0, clip.seconds) for clip in clips.itertuples()]
    return clips[["file"]].join(pd.DataFrame(spans, columns=["start", "end"]))


def _append_no_cry(answers: pd.DataFrame, index: pd.Index) -> pd.DataFrame:
    if index.empty:
        return answers
    return pd.concat([answers, pd.DataFrame({"label": NO_CRY}, index)])


def _describe_skipped_segments(extracted: Manifest, answered_files: pd.Index) -> list[str]:
    """Return a note on any clips left out of a recording that has an answer, whose row has no room for a reason."""
    reasons = [
        f"{skipped.clip} ({skipped.reason})"
        for skipped in extracted.skipped
        if skipped.file in answered_files and not isinstance(skipped, NoCry)
    ]
    if not reasons:
        return []
    return [f"{count_noun(len(reasons), 'clip')} left out: {abbreviate(reasons)}."]
