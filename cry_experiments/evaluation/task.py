"""What is predicted, and how it is scored: a class, or a number."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from cry_experiments.common.text import casefold, sorted_names
from cry_experiments.data.labels import is_numeric
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.calibration import Reliability
from cry_experiments.evaluation.predictions import classes_of
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores, Scores
from feature_store.errors import InputError, unknown_name_error

HOW_OFTEN_RIGHT = "how_often_right"
UNLIKE_TRAINING = "unlike_training"
_LEVELS_OF_A_NUMBER = 4


@dataclass(frozen=True)
class Classification:
    classes: tuple[str, ...]
    positive: str | None = None
    threshold: float | None = None
    """The positive class is answered from this probability on. Without it, the likeliest class is."""
    reliability: Reliability | None = None
    prevalence: float | None = None
    """Of the positive class where the model is used, if that isn't the training corpus's."""

    name = "classification"
    metric = "uar"
    """The headline score, as it stands in the names of MLflow's metrics. Higher is better."""
    metric_title = "UAR"
    explanation = "UAR, the unweighted average recall, is the share of right answers, with every class counting alike."

    @property
    def columns(self) -> list[str]:
        """Those of the probabilities, which stand beside `label` in an answer."""
        return [f"p_{name}" for name in self.classes]

    @property
    def output_types(self) -> dict[str, str]:
        """The columns of an answer, with their types in MLflow."""
        return {"label": "string"} | dict.fromkeys(self.columns + [HOW_OFTEN_RIGHT] * bool(self.reliability), "double")

    @property
    def recorded(self) -> dict[str, Any]:
        """What a table of predictions keeps of this task in each row."""
        return {name: value for name in ("positive", "threshold") if (value := getattr(self, name)) is not None}

    def rows(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Rows:
        return Rows.of(features, labels, groups, self.classes)

    def match_labels(self, labels: pd.Series) -> pd.Series:
        """Gives the labels in this task's spelling, and missing values where it has no such class."""
        return labels.map(casefold).map({casefold(name): name for name in self.classes})

    def with_positive_class(self, positive: str | None, prevalence: float | None = None) -> Self:
        """Gives this task with the class that the user has named as the positive one, at their prevalence."""
        spelling = {casefold(name): name for name in self.classes}
        if positive and casefold(positive) not in spelling:
            raise unknown_name_error("class for --positive", positive, self.classes)
        positive = spelling[casefold(positive)] if positive else self.positive
        if prevalence is not None and not 0 < prevalence < 1:
            raise InputError(f"--prevalence is {prevalence}. Give a share between 0 and 1.")
        if self.threshold is not None and positive != self.positive:
            raise InputError(f"The threshold is for '{self.positive}'. Leave out --positive.")
        if prevalence and not positive:
            raise InputError("--prevalence is the share of one class. Name that class with --positive.")
        return replace(self, positive=positive, prevalence=prevalence)

    def answers(self, outputs: np.ndarray) -> pd.DataFrame:
        """Turns a model's outputs into a `label` and the probabilities."""
        return self.labelled(pd.DataFrame(softmax(outputs, axis=1), columns=self.columns), self.threshold)

    def pooled(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        """Gives one answer for each group of answers, from the mean of their probabilities."""
        groups = answers.groupby(by, sort=False)
        threshold = groups["threshold"].mean() if "threshold" in answers else self.threshold
        return self.labelled(groups[self.columns].mean(), threshold).join(_mostly_unlike_training(answers, by))

    def labelled(self, probabilities: pd.DataFrame, threshold: float | pd.Series | None) -> pd.DataFrame:
        values = probabilities.to_numpy()
        ranked, positive = values.copy(), self.classes.index(self.positive) if self.positive else 0
        if threshold is not None:
            ranked[:, positive] = np.where(values[:, positive] >= threshold, np.inf, -np.inf)
        codes = ranked.argmax(axis=1)
        labels = pd.Series(np.array(self.classes)[codes], probabilities.index, "str", "label")
        answers = pd.concat([labels, probabilities], axis=1)
        if self.reliability:
            answers[HOW_OFTEN_RIGHT] = self.reliability(
                codes, values, {positive: self.prevalence} if self.prevalence else {}
            )
        return answers

    def scores(self, predictions: pd.DataFrame) -> ClassificationScores:
        return ClassificationScores(predictions)


@dataclass(frozen=True)
class Regression:
    mean: float
    """Of the training labels. Predicting it is the baseline."""

    name = "regression"
    metric = "r2"
    metric_title = "R²"
    explanation = "R² is the share of the labels' variance that is explained. Chance is what guessing the mean scores."
    classes = ()
    columns = ()

    @property
    def output_types(self) -> dict[str, str]:
        return {"label": "double"}

    @property
    def recorded(self) -> dict[str, Any]:
        return {"baseline": self.mean}

    def rows(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Rows:
        """Selectors and inner splits go by classes, so the rows get the quartiles of their labels as those."""
        quartiles = pd.factorize(np.ceil(pd.Series(labels).rank(pct=True) * _LEVELS_OF_A_NUMBER), sort=True)[0]
        return Rows(features, quartiles, groups, tuple(map(str, range(quartiles.max() + 1))), labels.astype(float))

    def match_labels(self, labels: pd.Series) -> pd.Series:
        return labels

    def with_positive_class(self, positive: str | None, prevalence: float | None = None) -> Self:
        if positive or prevalence:
            raise InputError("--positive and --prevalence are for classes, and this label is a number. See --task.")
        return self

    def answers(self, outputs: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": outputs.ravel()})

    def pooled(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        return answers.groupby(by, sort=False)[["label"]].mean().join(_mostly_unlike_training(answers, by))

    def scores(self, predictions: pd.DataFrame) -> RegressionScores:
        return RegressionScores(predictions)


Task = Classification | Regression


def _mostly_unlike_training(answers: pd.DataFrame, by: Any) -> pd.DataFrame:
    """Has no column if the answers don't say."""
    return answers.filter([UNLIKE_TRAINING]).astype("boolean").groupby(by, sort=False).mean() > 0.5


def task_from_dict(stored: dict[str, Any]) -> Task:
    """Undoes `dataclasses.asdict`."""
    if "mean" in stored:
        return Regression(**stored)
    reliability = stored.get("reliability") and Reliability(**stored["reliability"])
    return replace(Classification(**stored), classes=tuple(stored["classes"]), reliability=reliability)


def task_from_labels(labels: pd.Series, more_classes: Iterable[str] = ()) -> Task:
    return (
        Regression(float(labels.mean()))
        if is_numeric(labels)
        else Classification(tuple(sorted_names([*labels, *more_classes])))
    )


def without_tuning(task: Task) -> Task:
    """Gives it without what was set for one fit's answers, such as a threshold."""
    return Classification(task.classes) if isinstance(task, Classification) else task


def task_from_predictions(predictions: pd.DataFrame) -> Task:
    if is_numeric(predictions["label"]):
        return Regression(float(predictions["baseline"].mean()))
    positive = predictions["positive"].iloc[0] if "positive" in predictions else None
    return Classification(tuple(classes_of(predictions)), positive)


def score_predictions(predictions: pd.DataFrame) -> Scores:
    return task_from_predictions(predictions).scores(predictions)


def apply_threshold(predictions: pd.DataFrame, positive: str, threshold: float) -> pd.DataFrame:
    task = Classification(tuple(classes_of(predictions)), positive, threshold)
    return predictions.assign(predicted=task.labelled(predictions[task.columns], threshold)["label"], **task.recorded)


def without_threshold(predictions: pd.DataFrame) -> pd.DataFrame:
    """Gives the predictions with the likeliest class as each answer."""
    task = Classification(tuple(classes_of(predictions)))
    return predictions.drop(columns="threshold").assign(
        predicted=task.labelled(predictions[task.columns], None)["label"]
    )


def pool_predictions(predictions: pd.DataFrame, by: str) -> pd.DataFrame:
    """Gives a row of predictions for each `file` or `subject` whose clips have one label."""
    own = predictions[predictions.groupby(by)["label"].transform("nunique") == 1]
    answers = (
        task_from_predictions(predictions)
        .pooled(own.assign(label=own["predicted"]), own[by])
        .rename(columns={"label": "predicted"})
    )
    kept = ["label", "subject", "group", "outer_group", "fold", "baseline", "positive"]
    described = own.filter(kept).groupby(own[by].to_numpy())
    return described.first().join(answers)
