"""Each recording's answer, from those of its clips."""

from dataclasses import dataclass
from typing import Any, Self

import pandas as pd

from cry_experiments.data.manifest import Manifest
from cry_experiments.data.segmentation import NO_CRY
from cry_experiments.data.skipped import NoCry
from cry_experiments.evaluation.task import Task
from cry_experiments.text import count, some


@dataclass(frozen=True)
class Answers:
    table: pd.DataFrame
    """`file`, `label`, `p_<class>` for each class, and `error` where a file got no label."""
    timeline: pd.DataFrame | None
    """If the recordings were cut: `file`, `start`, `end`, `label` and `p_<class>` for each segment."""
    notes: list[str]

    @classmethod
    def of(cls, asked: Manifest, extracted: Manifest, answers: pd.DataFrame, task: Task) -> Self:
        """`answers` has a row for each extracted clip. A recording that was cut gets their mean."""
        clips, timeline, notes = extracted.clips, None, list(extracted.notes)
        if extracted.is_segmented:
            spans = [clip.span or (0, clip.seconds) for clip in clips.itertuples()]
            timeline = clips[["file"]].join(pd.DataFrame(spans, columns=["start", "end"])).join(answers)
            by_file = task.pooled(answers, clips["file"])
            cryless = {
                own.file: NO_CRY
                for own in extracted.skipped
                if isinstance(own, NoCry) and own.file not in by_file.index
            }
            by_file = pd.concat([by_file, pd.DataFrame({"label": cryless}, dtype="str")])
        else:
            by_file = answers.set_axis(clips["clip"])
        errors = {skipped.file: skipped.reason for skipped in extracted.skipped}
        # A recording with an answer has no room in its row for a reason.
        partly = [own for own in extracted.skipped if own.file in by_file.index and not isinstance(own, NoCry)]
        if partly:
            notes.append(f"{count(len(partly), 'clip')} left out: {some(f'{clip} ({why})' for clip, why in partly)}.")
        table = pd.DataFrame({"file": list(dict.fromkeys([*asked.clips["clip"], *errors]))}).join(by_file, on="file")
        return cls(table.assign(error=table["file"].map(errors).where(table["label"].isna())), timeline, notes)

    def timeline_of(self, file: str) -> list[dict[str, Any]]:
        own = (
            pd.DataFrame()
            if self.timeline is None
            else self.timeline[self.timeline["file"] == file].drop(columns="file")
        )
        return list(map(described, own.to_dict("records")))


def described(answer: dict[str, Any]) -> dict[str, Any]:
    """With its probabilities under one key, as JSON gives them."""
    probabilities = {key[2:]: value for key, value in answer.items() if key.startswith("p_")}
    rest = {key: value for key, value in answer.items() if not key.startswith("p_")}
    return rest | {"probabilities": probabilities if sum(probabilities.values()) > 0 else None}
