"""The scores of one part of a table of predictions, such as its cross-validated rows.

To add a metric, add a line to `reported` in `ClassificationScores` or `RegressionScores`:

    Metric("mcc", "MCC", self.jackknife(matthews_corrcoef, bounds=(-1, 1))),

Runs then log `cv_mcc`, `cv_mcc_low` and `cv_mcc_high`, and the same with `test_` if they have a test part. The
terminal, the HTML reports, the model card and a paper's table of scores all show it as "MCC". Import scikit-learn
inside that property, because a served model imports this file and may have no scikit-learn.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.data.labels import Unit
from cry_experiments.evaluation.intervals import (
    UNDEFINED,
    Estimate,
    SubjectCounts,
    SubjectErrors,
    difference_interval,
    is_cross_validated,
    jackknife_interval,
    sites_of,
)
from cry_experiments.evaluation.predictions import CLIP_COUNT, classes_of

Verdict = Literal["above_chance", "chance", "confounded", "unverified", "leaky"]
"""One word for what a score shows. `Assessment` gives it, and a served model carries it."""


class Baseline(NamedTuple):
    """What a model that ignores the sound would score on a metric.

    It is logged under `name`, has `title` as its heading in a table, and is called `phrase` in a sentence.
    """

    name: str
    title: str
    phrase: str
    value: float


class Metric(NamedTuple):
    """One metric's value, with or without an interval. It is logged under `name`, and shown under `title`."""

    name: str
    title: str
    value: Estimate | float
    baseline: Baseline | None = None

    def logged(self) -> dict[str, float]:
        return self.value.metrics(self.name) if isinstance(self.value, Estimate) else {self.name: self.value}


@dataclass(frozen=True)
class Scores(ABC):
    """The scores of some rows of predictions. `Task.scores` makes the kind that suits them."""

    predictions: pd.DataFrame

    @property
    @abstractmethod
    def reported(self) -> list[Metric]:
        """The metrics that are both logged and shown, in order. The first is the headline score."""

    @property
    @abstractmethod
    def counts(self) -> SubjectCounts:
        """The sums by subject from which the headline score and its interval are computed."""

    @cached_property
    def score(self) -> Estimate:
        """The headline score: UAR, or R² in a regression."""
        return self.counts.interval()

    @property
    def chance(self) -> float:
        """The headline score of a model that ignores the sound."""
        return self.counts.chance

    @property
    def above_chance(self) -> bool:
        """Whether the headline score's whole interval lies above chance."""
        return self.score.low > self.chance

    @property
    def subjects(self) -> int:
        """The number of known subjects."""
        return len(set(self.predictions["subject"]) - {""})

    @property
    def clips(self) -> int:
        """The number of clips behind the rows."""
        return int(self.predictions[CLIP_COUNT].sum()) if self.unit == "subject" else len(self.predictions)

    @property
    def unit(self) -> Unit:
        """What each row is."""
        return "subject" if CLIP_COUNT in self.predictions else "clip"

    @property
    def only_answer(self) -> str | None:
        """If every fit answers one class whatever the clip: that class, or each fold's, in quotes."""
        return None

    def jackknife(
        self, metric: Callable[[np.ndarray, np.ndarray], float], bounds: tuple[float, float] = (-np.inf, np.inf)
    ) -> Estimate:
        """Return any `metric(labels, predicted)` with a jackknife interval over subjects, cut off at `bounds`."""
        labels = self.predictions["label"].to_numpy()
        predicted = self.predictions["predicted"].to_numpy()
        value, low, high = jackknife_interval(
            self.predictions, lambda rows: float(metric(labels[rows], predicted[rows]))
        )
        return Estimate(value, max(low, bounds[0]), min(high, bounds[1]))

    def metrics(self) -> dict[str, float]:
        """Return all that is logged of a held-out part."""
        metrics: dict[str, float] = {}
        for metric in self.reported:
            metrics |= metric.logged()
        return metrics

    @abstractmethod
    def brief_metrics(self) -> dict[str, float]:
        """Return what is logged of the rows that a fit has seen."""

    def baseline_metrics(self) -> dict[str, float]:
        """Return what a model that ignores the sound would score."""
        return {metric.baseline.name: metric.baseline.value for metric in self.reported if metric.baseline}


@dataclass(frozen=True)
class ClassificationScores(Scores):
    """The scores of predicted classes. The headline is UAR, which scikit-learn calls balanced accuracy."""

    @cached_property
    def reported(self) -> list[Metric]:
        chance = Baseline("chance_uar", "Chance", "chance", self.chance)
        majority = Baseline("majority_accuracy", "Majority class", "the majority class", self.majority_accuracy)
        return [
            Metric("uar", "UAR", self.score, chance),
            Metric("accuracy", "Accuracy", self.accuracy, majority),
        ]

    def metrics(self) -> dict[str, float]:
        """Return the reported metrics, and the details that are only logged: AUC, F1 and each class's scores."""
        metrics = self.score.metrics("uar") | self.auc(self.classes).metrics("auc") | super().metrics()
        metrics["macro_f1"] = self.per_class["f1"].mean()
        for name, row in self.per_class.iterrows():
            class_metrics = self.recall(name).metrics("recall") | {"precision": row["precision"], "f1": row["f1"]}
            metrics |= {f"{key}/{name}": value for key, value in class_metrics.items()}
        if self.unit == "subject":
            metrics = self._further_intervals() | metrics
        return {key: float(value) for key, value in metrics.items()}

    def _further_intervals(self) -> dict[str, float]:
        """Return the intervals of accuracy, precision and F1, each by way of a proportion."""
        labels = self.predictions["label"]
        predicted = self.predictions["predicted"]
        is_right = labels == predicted
        metrics = self.share(labels.notna(), is_right).metrics("accuracy")

        f1_by_class = []
        for name in self.classes:
            jaccard = self.share((labels == name) | (predicted == name), is_right)
            f1_by_class.append(Estimate(*(2 * end / (1 + end) for end in jaccard)))
            precision = self.share(predicted == name, is_right)
            class_metrics = precision.metrics("precision") | f1_by_class[-1].metrics("f1")
            metrics |= {f"{key}/{name}": value for key, value in class_metrics.items()}
        return metrics | Estimate(*np.mean(f1_by_class, axis=0)).metrics("macro_f1")

    def brief_metrics(self) -> dict[str, float]:
        return {"uar": self.counts.score, "accuracy": self.accuracy, "log_loss": self.log_loss}

    @cached_property
    def counts(self) -> SubjectCounts:
        labels = self.predictions["label"]
        return SubjectCounts.of(self.predictions, labels.str.casefold(), labels == self.predictions["predicted"])

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """The confusion matrix: a row for each scored class, and a column for each class that could be answered."""
        classes = classes_of(self.predictions)
        counts = pd.crosstab(self.predictions["label"].to_numpy(), self.predictions["predicted"].to_numpy())
        scored = [name for name in classes if name in counts.index]
        return counts.reindex(index=scored, columns=classes, fill_value=0)

    @property
    def normalised_confusion(self) -> pd.DataFrame:
        return self.confusion.div(self.confusion.sum(axis=1), axis=0)

    @property
    def classes(self) -> list[str]:
        """The classes that are scored: those that some clip here truly has."""
        return list(self.confusion.index)

    @property
    def accuracy(self) -> float:
        return float((self.predictions["label"] == self.predictions["predicted"]).mean())

    @property
    def majority_accuracy(self) -> float:
        """The accuracy of always answering the commonest class."""
        return float(self.confusion.sum(axis=1).max() / len(self.predictions))

    @property
    def log_loss(self) -> float:
        true_class_probabilities = pd.concat([rows[f"p_{name}"] for name, rows in self.predictions.groupby("label")])
        return float(-np.log(true_class_probabilities.clip(lower=1e-300)).mean())

    @property
    def only_answer(self) -> str | None:
        fits = self.predictions.groupby("fold", dropna=False)
        answers = fits["predicted"]
        could_differ = answers.size().min() > 1 and fits["label"].nunique().max() > 1
        if could_differ and answers.nunique().max() == 1:
            return " or ".join(f"'{name}'" for name in answers.first().unique())
        return None

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """A row for each scored class, with its clips, subjects, recall, precision, F1 and AUC."""
        hits = self._true_positives
        rows = self.confusion.sum(axis=1)
        clips = self.predictions.groupby("label")[CLIP_COUNT].sum() if self.unit == "subject" else rows
        answered = self.confusion.sum(axis=0)[self.classes]
        with_subject = self.predictions[self.predictions["subject"] != ""]
        columns = {
            "clips": clips,
            "subjects": with_subject.groupby("label")["subject"].nunique().reindex(self.classes, fill_value=0),
            "recall": hits / rows,
            "precision": (hits / answered).fillna(0),
            "f1": 2 * hits / (rows + answered),
            "auc": pd.Series({name: self.auc([name]).value for name in self.classes}),
        }
        return pd.DataFrame(columns, index=self.classes)

    @property
    def rates(self) -> pd.DataFrame:
        """A row for each scored class, with its predictive values and their complements. NaN if a divisor is 0."""
        hits = self._true_positives.to_numpy()
        answered = self.confusion.sum(axis=0)[self.classes]
        precision = hits / answered
        false_omission_rate = (self.confusion.sum(axis=1) - hits) / (len(self.predictions) - answered)
        columns = {
            "precision": precision,
            "false discovery rate": 1 - precision,
            "negative predictive value": 1 - false_omission_rate,
            "false omission rate": false_omission_rate,
        }
        return pd.DataFrame(columns)

    def roc(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the false and the true positive rates of one class against the rest, as the threshold falls."""
        _, ranks = np.unique(-self.predictions[f"p_{name}"].to_numpy(), return_inverse=True)
        is_positive = (self.predictions["label"] == name).to_numpy()

        def cumulative_rate(among: np.ndarray) -> np.ndarray:
            return np.r_[0, np.bincount(ranks, among).cumsum()] / max(among.sum(), 1)

        return cumulative_rate(~is_positive), cumulative_rate(is_positive)

    def share(self, among: pd.Series, right: pd.Series) -> Estimate:
        """Return the proportion of the clips in the mask `among` that are in the mask `right` too."""
        if not among.any():
            return UNDEFINED
        return SubjectCounts.of(self.predictions[among], classes=among[among], hits=right[among]).interval()

    def recall(self, name: str) -> Estimate:
        """Return the proportion of a class's clips that are answered with it."""
        return self.share(self.predictions["label"] == name, self.predictions["predicted"] == name)

    def auc(self, names: Sequence[str]) -> Estimate:
        """Return the mean one-against-the-rest AUC of these classes.

        Its variance is Obuchowski's (1997), which extends DeLong's to clustered data.
        """
        if len(self.classes) < 2:
            return UNDEFINED
        placements = [self._placement_values(name) for name in names]
        auc = float(np.mean([placement.score for placement in placements]))
        residuals = 2 * np.mean([placement.residuals for placement in placements], axis=0)
        counts = placements[0] if len(names) == 1 else self.counts
        return counts.interval(auc, residuals)

    def auc_difference(self, other: "ClassificationScores", name: str) -> Estimate:
        """Return a class's AUC less that of other answers to the same rows, with a paired interval as DeLong's."""
        value, low, high = difference_interval(self._placement_values(name), other._placement_values(name))
        half_width = 2 * max(value - low, high - value)  # the placements of both sides vary, as in `auc`
        return Estimate(value, max(value - half_width, -1), min(value + half_width, 1))

    def _placement_values(self, name: str) -> SubjectCounts:
        """Count as each clip's hit the share of the clips on the other side that it is rightly ranked against."""
        is_positive = self.predictions["label"] == name
        probabilities = self.predictions[f"p_{name}"]
        n_others = np.where(is_positive, (~is_positive).sum(), is_positive.sum())
        share_below = (probabilities.rank() - probabilities.groupby(is_positive).rank()) / n_others
        return SubjectCounts.of(self.predictions, is_positive, share_below.where(is_positive, 1 - share_below))

    @property
    def _true_positives(self) -> pd.Series:
        return pd.Series({name: self.confusion.loc[name, name] for name in self.classes})


@dataclass(frozen=True)
class OneClassScores(ClassificationScores):
    """The scores of a cohort in which all have one class. It has that class's recall, and no UAR or chance."""

    @cached_property
    def reported(self) -> list[Metric]:
        return [Metric("recall", "Recall", self.score)]

    def metrics(self) -> dict[str, float]:
        recall = {f"{key}/{self.classes[0]}": value for key, value in self.score.metrics("recall").items()}
        return recall | self.reported[0].logged() | self.brief_metrics()

    def brief_metrics(self) -> dict[str, float]:
        return self.score.metrics("accuracy")


@dataclass(frozen=True)
class RegressionScores(Scores):
    """The scores of predicted numbers. The headline is R²."""

    @cached_property
    def reported(self) -> list[Metric]:
        chance = Baseline("chance_r2", "Chance", "chance", self.chance)
        baseline_mae = float((self.predictions["label"] - self.predictions["baseline"]).abs().mean())
        training_mean = Baseline("chance_mae", "The training mean's", "the training mean's", baseline_mae)
        return [
            Metric("r2", "R²", self.score, chance),
            Metric("mae", "Mean error", self.mae, training_mean),
            Metric("spearman", "Spearman", self.spearman),
        ]

    def brief_metrics(self) -> dict[str, float]:
        return {"r2": self.counts.score, "mae": self.mae.value}

    @cached_property
    def counts(self) -> SubjectErrors:
        table = self.predictions
        errors = table[["predicted", "baseline"]].assign(total=table["label"].mean()).sub(table["label"], axis=0)
        squares = (errors**2).groupby(table["group"]).sum()
        total = squares[["total"]].to_numpy() + 1e-12
        explained = total - squares[["predicted"]].to_numpy()

        # Another corpus may have another mean, and a constant that happens to be nearer to it has learnt nothing.
        cross_validated = is_cross_validated(table)
        baseline = squares["baseline"].to_numpy() if cross_validated else total.ravel()
        sites = sites_of(table, table["group"].to_numpy())
        return SubjectErrors(total, explained, cross_validated, sites, baseline=baseline)

    @cached_property
    def mae(self) -> Estimate:
        """The mean absolute error."""
        return self.jackknife(lambda labels, predicted: np.abs(labels - predicted).mean(), bounds=(0, np.inf))

    @cached_property
    def spearman(self) -> Estimate:
        """Spearman's rank correlation. Its interval is computed on the scale of Fisher's z."""
        return Estimate(*np.tanh(self.jackknife(_spearman_as_fishers_z)).tolist())


def _spearman_as_fishers_z(labels: np.ndarray, predicted: np.ndarray) -> float:
    correlation = pd.DataFrame({"label": labels, "predicted": predicted}).corr("spearman").iloc[0, 1]
    return np.arctanh(np.clip(np.nan_to_num(correlation), -0.9999, 0.9999))
