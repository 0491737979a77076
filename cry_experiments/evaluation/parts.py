"""The scores of each part of a table of predictions, by clip or by subject. `Assessment` adds what they mean."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import pandas as pd

from cry_experiments.data.labels import UNIT, Unit
from cry_experiments.evaluation.breakdowns import StressScores, score_stress_conditions
from cry_experiments.evaluation.calibration import apply_temperature, fit_temperature
from cry_experiments.evaluation.predictions import NO_CRY_SHARE, PARTS, SUBJECT_TEMPERATURE, part_of
from cry_experiments.evaluation.scores import OneClassScores, Scores
from cry_experiments.evaluation.subjects import name_score, pool_by_subject, unit_of
from cry_experiments.evaluation.task import Task, pool_predictions, task_from_predictions

_MIN_SHARE_WITH_ONE_LABEL = 0.8
"""Answers are pooled by subject only if this share of the subjects has a single label."""


@dataclass(frozen=True)
class ScoredParts:
    """A table of predictions, with the scores of each of its parts.

    Where the label belongs to the subject, `unit` says so, and every part has a row for each subject. `by_clip` then
    has the scores of the single clips.
    """

    predictions: pd.DataFrame

    @cached_property
    def task(self) -> Task:
        return task_from_predictions(self.predictions)

    @cached_property
    def unit(self) -> Unit:
        """What the label belongs to, and so what the scores count."""
        return unit_of(self.predictions)

    @cached_property
    def by_clip(self) -> Self:
        """The same for single clips, whatever the `unit`. No verdict goes by it."""
        return self if self.unit == "clip" else replace(self, predictions=self.predictions.assign(**{UNIT: "clip"}))

    @property
    def score_name(self) -> str:
        """The headline score as it stands in the metrics' names, such as `uar` or `subject_uar`."""
        return name_score(self.task.metric, self.unit)

    @property
    def score_title(self) -> str:
        """The headline score as a sentence calls it, such as 'UAR' or 'UAR by subject'."""
        return self.task.metric_title + self.unit_suffix

    @property
    def unit_suffix(self) -> str:
        """What follows a score's name in a sentence."""
        return " by subject" if self.unit == "subject" else ""

    @property
    def pools_clips(self) -> bool:
        """Whether the headline is by subject, and some subject has several clips."""
        return self.headline.clips > len(self.headline.predictions)

    @cached_property
    def has_one_class(self) -> bool:
        """Whether all rows have one class, as in a cohort of healthy infants."""
        return bool(self.task.classes) and self.predictions["label"].nunique() == 1

    @cached_property
    def parts(self) -> dict[str, Scores]:
        """The scores of each part that the table has. Their `predictions` have a row for each `unit`."""
        present = set(self.predictions["part"])
        tables = {part: part_of(self.predictions, part) for part in PARTS if part in present}
        if self.unit == "subject":
            tables = {part: pool_by_subject(table) for part, table in tables.items()}
        return {part: self._score(table) for part, table in tables.items()}

    def _score(self, rows: pd.DataFrame) -> Scores:
        return OneClassScores(rows) if self.has_one_class else self.task.scores(rows)

    @property
    def held_out(self) -> dict[str, Scores]:
        """The scores of the parts `cv` and `test`, where the table has them."""
        return {part: scores for part, scores in self.parts.items() if part in ("cv", "test")}

    @property
    def headline_part(self) -> str:
        """The part that a run reports first.

        It is `train` only where a model is trained further on subjects that it knows, so that none can be held out.
        """
        for part in ("test", "cv"):
            if part in self.parts:
                return part
        return "train"

    @property
    def headline(self) -> Scores:
        return self.parts[self.headline_part]

    @cached_property
    def calibrated(self) -> pd.DataFrame:
        """The headline's rows, with the probabilities of its classes at the stored model's temperature."""
        rows = self.headline.predictions
        if "cv" in self.parts:
            return apply_temperature(rows, fit_temperature(self.parts["cv"].predictions))
        if self.unit == "subject" and SUBJECT_TEMPERATURE in rows:
            return apply_temperature(rows, rows[SUBJECT_TEMPERATURE].iloc[0])
        return rows

    @cached_property
    def pooled(self) -> dict[tuple[str, str], Scores]:
        """The scores at the other levels than the `unit`, by held-out part and level.

        The level is `recording` if the clips are segments, `subject` if most subjects have one label, and `clip` if
        all have.
        """
        if self.unit == "subject":
            clips = {(part, "clip"): scores for part, scores in self.by_clip.held_out.items() if self.pools_clips}
            return {key: scores for key, scores in self.by_clip.pooled.items() if key[1] == "recording"} | clips

        columns_by_level = {}
        if "file" in self.predictions:
            columns_by_level["recording"] = "file"
        has_one_label = self.predictions.groupby("subject")["label"].nunique() == 1
        if self._has_subjects and has_one_label.mean() >= _MIN_SHARE_WITH_ONE_LABEL:
            columns_by_level["subject"] = "subject"

        pooled: dict[tuple[str, str], Scores] = {}
        for part, scores in self.held_out.items():
            for level, column in columns_by_level.items():
                predictions = pool_predictions(scores.predictions, column)
                if predictions["label"].nunique() > 1 or self.has_one_class:
                    pooled[part, level] = self._score(predictions)
        return pooled

    @cached_property
    def stress(self) -> list[StressScores]:
        """The headline's clips under each condition of the stress test, if that was made."""
        return score_stress_conditions(self.by_clip.headline)

    @property
    def no_cry_share(self) -> float | None:
        """In an evaluation, the share of the clips that got no answer."""
        return float(self.predictions[NO_CRY_SHARE].iloc[0]) if NO_CRY_SHARE in self.predictions else None

    @property
    def _has_subjects(self) -> bool:
        return bool(self.predictions["subject"].all())
