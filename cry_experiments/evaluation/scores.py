"""The scores of one part of the predictions."""

import warnings
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, uar_interval
from cry_experiments.evaluation.predictions import classes_of


@dataclass(frozen=True)
class Scores:
    predictions: pd.DataFrame

    @cached_property
    def confusion(self) -> pd.DataFrame:
        """A row for each scored class, and a column for each class that could be answered."""
        classes = classes_of(self.predictions)
        counts = pd.crosstab(self.predictions["label"].to_numpy(), self.predictions["predicted"].to_numpy())
        scored = [name for name in classes if name in counts.index]
        return counts.reindex(index=scored, columns=classes, fill_value=0)

    @property
    def normalised_confusion(self) -> pd.DataFrame:
        return self.confusion.div(self.confusion.sum(axis=1), axis=0)

    @property
    def classes(self) -> list[str]:
        return list(self.confusion.index)

    @cached_property
    def uar(self) -> Estimate:
        return uar_interval(SubjectCounts.of(self.predictions))

    @property
    def score(self) -> Estimate:
        """The task's headline."""
        return self.uar

    @property
    def chance(self) -> float:
        return 1 / len(self.classes)

    @property
    def accuracy(self) -> float:
        return float((self.predictions["label"] == self.predictions["predicted"]).mean())

    @property
    def majority_accuracy(self) -> float:
        return float(self.confusion.sum(axis=1).max() / len(self.predictions))

    @property
    def log_loss(self) -> float:
        given = pd.concat([rows[f"p_{name}"] for name, rows in self.predictions.groupby("label")])
        return float(-np.log(given.clip(lower=1e-300)).mean())

    @property
    def subjects(self) -> int:
        return len(set(self.predictions["subject"]) - {""})

    @property
    def only_answer(self) -> str | None:
        """If every fit answers one class whatever the clip: that class, or each fold's, in quotes."""
        by_fit = self.predictions.groupby("fold", dropna=False)["predicted"]
        collapsed = by_fit.nunique().max() == 1 < by_fit.size().min()
        return " or ".join(f"'{name}'" for name in by_fit.first().unique()) if collapsed else None

    @cached_property
    def per_class(self) -> pd.DataFrame:
        hits = pd.Series({name: self.confusion.loc[name, name] for name in self.classes})
        clips, answered = self.confusion.sum(axis=1), self.confusion.sum(axis=0)[self.classes]
        named = self.predictions[self.predictions["subject"] != ""]
        columns = {
            "clips": clips,
            "subjects": named.groupby("label")["subject"].nunique().reindex(self.classes, fill_value=0),
            "recall": hits / clips,
            "precision": (hits / answered).fillna(0),
            "f1": 2 * hits / (clips + answered),
            "auc": pd.Series({name: np.trapezoid(*self.roc(name)[::-1]) for name in self.classes}),
        }
        return pd.DataFrame(columns, index=self.classes)

    @property
    def rates(self) -> pd.DataFrame:
        """Of the clips answered with a class, and of the others: the shares that are right and wrong. NaN for none."""
        hits = np.array([self.confusion.loc[name, name] for name in self.classes])
        answered = self.confusion.sum(axis=0)[self.classes]
        precision, omission = hits / answered, (self.confusion.sum(axis=1) - hits) / (len(self.predictions) - answered)
        columns = {
            "precision": precision,
            "false discovery rate": 1 - precision,
            "negative predictive value": 1 - omission,
            "false omission rate": omission,
        }
        return pd.DataFrame(columns)

    def roc(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """False and true positive rates of one class against the rest, as the threshold falls."""
        from sklearn.metrics import roc_curve  # slow, and a served model draws no curves

        with warnings.catch_warnings(action="ignore"):  # a part may have one class alone
            false, true, _ = roc_curve(self.predictions["label"] == name, self.predictions[f"p_{name}"])
        return np.nan_to_num(false), np.nan_to_num(true)

    def metrics(self, part: str) -> dict[str, float]:
        overall = {
            **self.uar.metrics("uar"),
            "accuracy": self.accuracy,
            "macro_f1": self.per_class["f1"].mean(),
            "auc": self.per_class["auc"].mean(),
        }
        by_class = {
            f"{measure}/{name}": value
            for measure in ("recall", "precision", "f1")
            for name, value in self.per_class[measure].items()
        }
        return {f"{part}_{name}": float(value) for name, value in (overall | by_class).items()}
