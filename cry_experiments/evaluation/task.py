"""What is predicted: a class, or a number.

A `Task` is a `Classification` or a `Regression`. They have the same methods, so that their callers need not branch. A
task encodes the labels for a model, turns the model's outputs into answers, pools those answers, and scores them.
"""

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
from cry_experiments.evaluation.predictions import SUBJECT_THRESHOLD, classes_of
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores, Scores
from feature_store.errors import InputError, unknown_name_error

# Columns of an answer.
HOW_OFTEN_RIGHT = "how_often_right"
UNLIKE_TRAINING = "unlike_training"

_QUARTILES = 4


@dataclass(frozen=True)
class Classification:
    """The task of predicting one of several classes. It is stored with a model.

    Attributes:
        classes: The names of the classes, in the order of a model's outputs.
        positive: The class that is screened for, if any.
        threshold: The probability from which the positive class is answered. Without it, the likeliest class is.
        reliability: How often the out-of-fold answers were right. With it, each answer gets `how_often_right`.
        prevalence: The positive class's share where the model is used, if that isn't the training corpus's.
        metric: The headline score, as it stands in the names of MLflow's metrics. Higher is better.
        metric_title, explanation: That score's name in a report, and a sentence on what it means.
    """

    classes: tuple[str, ...]
    positive: str | None = None
    threshold: float | None = None
    reliability: Reliability | None = None
    prevalence: float | None = None

    name = "classification"
    metric = "uar"
    metric_title = "UAR"
    explanation = "UAR, the unweighted average recall, is the share of right answers, with every class counting alike."

    @property
    def columns(self) -> list[str]:
        """The names of the probabilities, which stand beside `label` in an answer."""
        return [f"p_{name}" for name in self.classes]

    @property
    def output_types(self) -> dict[str, str]:
        """The columns of an answer, with their types in MLflow."""
        types = {"label": "string"} | dict.fromkeys(self.columns, "double")
        if self.reliability:
            types[HOW_OFTEN_RIGHT] = "double"
        return types

    @property
    def recorded(self) -> dict[str, Any]:
        """The constant columns that this task adds to a table of predictions."""
        columns = {"positive": self.positive, "threshold": self.threshold}
        return {name: value for name, value in columns.items() if value is not None}

    def rows(self, features: np.ndarray, labels: np.ndarray, groups: np.ndarray) -> Rows:
        """Return the rows that a model is fitted on, with the labels encoded as the classes' positions."""
        return Rows.of(features, labels, groups, self.classes)

    def match_labels(self, labels: pd.Series) -> pd.Series:
        """Return the labels in this task's spelling, and missing values where it has no such class."""
        return labels.map(casefold).map(self._classes_by_casefold)

    def with_positive_class(self, positive: str | None, prevalence: float | None = None) -> Self:
        """Return this task with the user's `--positive` and `--prevalence`, after checking them."""
        if positive:
            if casefold(positive) not in self._classes_by_casefold:
                raise unknown_name_error("class for --positive", positive, self.classes)
            positive = self._classes_by_casefold[casefold(positive)]
        else:
            positive = self.positive

        if prevalence is not None and not 0 < prevalence < 1:
            raise InputError(f"--prevalence is {prevalence}. Give a share between 0 and 1.")
        if self.threshold is not None and positive != self.positive:
            raise InputError(f"The threshold is for '{self.positive}'. Leave out --positive.")
        if prevalence and not positive:
            raise InputError("--prevalence is the share of one class. Name that class with --positive.")
        return replace(self, positive=positive, prevalence=prevalence)

    def answers(self, outputs: np.ndarray) -> pd.DataFrame:
        """Turn a model's logits into a `label` and the probabilities, for each row."""
        probabilities = pd.DataFrame(softmax(outputs, axis=1), columns=self.columns)
        return self.decide(probabilities, self.threshold)

    def pooled(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        """Return one answer for each group of answers, from the mean of their probabilities. `by` goes to `groupby`."""
        groups = answers.groupby(by, sort=False)
        threshold = groups["threshold"].mean() if "threshold" in answers else self.threshold
        return self.decide(groups[self.columns].mean(), threshold).join(_pool_unlike_training(answers, by))

    def decide(self, probabilities: pd.DataFrame, threshold: float | pd.Series | None) -> pd.DataFrame:
        """Return the probabilities with the `label` that they lead to, and `how_often_right` if that is known."""
        values = probabilities.to_numpy()
        positive = self.classes.index(self.positive) if self.positive else 0

        ranking = values.copy()
        if threshold is not None:
            ranking[:, positive] = np.where(values[:, positive] >= threshold, np.inf, -np.inf)
        codes = ranking.argmax(axis=1)

        labels = pd.Series(np.array(self.classes)[codes], probabilities.index, dtype="str", name="label")
        answers = pd.concat([labels, probabilities], axis=1)
        if self.reliability:
            answers[HOW_OFTEN_RIGHT] = self.reliability.how_often_right(codes, values, positive, self.prevalence)
        return answers

    def scores(self, predictions: pd.DataFrame) -> ClassificationScores:
        return ClassificationScores(predictions)

    @property
    def _classes_by_casefold(self) -> dict[str, str]:
        return {casefold(name): name for name in self.classes}


@dataclass(frozen=True)
class Regression:
    """The task of predicting a number. It has the methods of `Classification`, and no classes or probabilities.

    Attributes:
        mean: The mean of the training labels. Predicting it is the baseline.
    """

    mean: float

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
        """Return the rows, with the labels' quartiles as classes, because selectors and inner splits go by classes."""
        quartiles = pd.factorize(np.ceil(pd.Series(labels).rank(pct=True) * _QUARTILES), sort=True)[0]
        names = tuple(str(quartile) for quartile in range(quartiles.max() + 1))
        return Rows(features, quartiles, groups, names, labels.astype(float))

    def match_labels(self, labels: pd.Series) -> pd.Series:
        return labels

    def with_positive_class(self, positive: str | None, prevalence: float | None = None) -> Self:
        if positive or prevalence:
            raise InputError("--positive and --prevalence are for classes, and this label is a number. See --task.")
        return self

    def answers(self, outputs: np.ndarray) -> pd.DataFrame:
        return pd.DataFrame({"label": outputs.ravel()})

    def pooled(self, answers: pd.DataFrame, by: Any) -> pd.DataFrame:
        return answers.groupby(by, sort=False)[["label"]].mean().join(_pool_unlike_training(answers, by))

    def scores(self, predictions: pd.DataFrame) -> RegressionScores:
        return RegressionScores(predictions)


Task = Classification | Regression


def task_from_labels(labels: pd.Series, more_classes: Iterable[str] = ()) -> Task:
    """Return a regression if the labels are numbers, and otherwise a classification."""
    if is_numeric(labels):
        return Regression(float(labels.mean()))
    return Classification(tuple(sorted_names([*labels, *more_classes])))


def task_from_predictions(predictions: pd.DataFrame) -> Task:
    """Return the task that a table of predictions answers."""
    if is_numeric(predictions["label"]):
        return Regression(float(predictions["baseline"].mean()))
    positive = predictions["positive"].iloc[0] if "positive" in predictions else None
    return Classification(tuple(classes_of(predictions)), positive)


def task_from_dict(stored: dict[str, Any]) -> Task:
    """Return the task that `dataclasses.asdict` has turned into JSON."""
    if "mean" in stored:
        return Regression(**stored)
    reliability = Reliability(**stored["reliability"]) if stored.get("reliability") else None
    return replace(Classification(**stored), classes=tuple(stored["classes"]), reliability=reliability)


def without_tuning(task: Task) -> Task:
    """Return the task without what was set for one fit's answers, such as a threshold."""
    return Classification(task.classes) if isinstance(task, Classification) else task


def score_predictions(predictions: pd.DataFrame) -> Scores:
    """Return the scores of these rows of predictions, whatever their task."""
    return task_from_predictions(predictions).scores(predictions)


def apply_threshold(predictions: pd.DataFrame, positive: str, threshold: float) -> pd.DataFrame:
    """Return the predictions with the positive class answered from this probability on."""
    task = Classification(tuple(classes_of(predictions)), positive, threshold)
    answers = task.decide(predictions[task.columns], threshold)
    return predictions.assign(predicted=answers["label"], **task.recorded)


def without_threshold(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the predictions with the likeliest class as each answer."""
    task = Classification(tuple(classes_of(predictions)))
    answers = task.decide(predictions[task.columns], threshold=None)
    return predictions.drop(columns=["threshold", SUBJECT_THRESHOLD], errors="ignore").assign(
        predicted=answers["label"]
    )


def pool_predictions(predictions: pd.DataFrame, by: str) -> pd.DataFrame:
    """Return a row of predictions for each `file` or `subject` whose clips all have one label."""
    rows = predictions[predictions.groupby(by)["label"].transform("nunique") == 1]
    answers = task_from_predictions(predictions).pooled(rows.assign(label=rows["predicted"]), rows[by])

    shared_columns = ["label", "subject", "group", "outer_group", "fold", "baseline", "positive"]
    pooled = rows.filter(shared_columns).groupby(rows[by].to_numpy()).first()
    return pooled.join(answers.rename(columns={"label": "predicted"}))


def _pool_unlike_training(answers: pd.DataFrame, by: Any) -> pd.DataFrame:
    """Return whether most answers of each group are unlike the training data. It has no column if they don't say."""
    return answers.filter([UNLIKE_TRAINING]).astype("boolean").groupby(by, sort=False).mean() > 0.5
