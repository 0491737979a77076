"""What is predicted, and how it is scored."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from cry_experiments.evaluation.calibration import fit_temperature
from cry_experiments.evaluation.predictions import classes_of
from cry_experiments.evaluation.scores import Scores
from cry_experiments.rows import Rows
from cry_experiments.text import folded, in_order


@dataclass(frozen=True)
class Classification:
    classes: tuple[str, ...]

    metric = "uar"
    """The headline score, as it stands in the names of MLflow's metrics. Higher is better."""
    metric_title = "UAR"
    explanation = (
        "UAR, the unweighted average recall, is the share of clips answered rightly, with each class counting alike."
    )

    @classmethod
    def of(cls, labels: Iterable[str]) -> Self:
        return cls(tuple(in_order(labels)))

    @property
    def columns(self) -> list[str]:
        """Those that stand beside `label` in an answer."""
        return [f"p_{name}" for name in self.classes]

    def rows(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Rows:
        return Rows.of(features, labels, groups, self.classes)

    def own_labels(self, labels: pd.Series) -> pd.Series:
        """Gives the labels in this task's spelling, and missing values where it has no such class."""
        return labels.map(folded).map({folded(name): name for name in self.classes})

    def answers(self, outputs: np.ndarray) -> pd.DataFrame:
        """Turns a model's outputs into a `label` and the probabilities."""
        return self._labelled(pd.DataFrame(softmax(outputs, axis=1), columns=self.columns))

    def pooled(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        """Gives one answer for each group of answers, from the mean of their probabilities."""
        return self._labelled(answers[self.columns].groupby(by, sort=False).mean())

    def _labelled(self, probabilities: pd.DataFrame) -> pd.DataFrame:
        labels = pd.Series(np.array(self.classes)[probabilities.to_numpy().argmax(axis=1)], probabilities.index, "str")
        return pd.concat([labels.rename("label"), probabilities], axis=1)

    def scores(self, predictions: pd.DataFrame) -> Scores:
        return Scores(predictions)

    def temperature(self, out_of_fold: pd.DataFrame) -> float:
        return fit_temperature(out_of_fold)


Task = Classification


def task_of(predictions: pd.DataFrame) -> Task:
    return Classification(tuple(classes_of(predictions)))


def by_recording(segments: pd.DataFrame) -> pd.DataFrame:
    """Gives a row of predictions for each file whose segments have one label."""
    segments = segments[segments.groupby("file")["label"].transform("nunique") == 1]
    answers = task_of(segments).pooled(segments, segments["file"]).rename(columns={"label": "predicted"})
    return segments.groupby("file")[["label", "subject", "group", "fold"]].first().join(answers).reset_index()
