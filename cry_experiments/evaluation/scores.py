"""The scores of one part of the predictions."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cry_experiments.evaluation.intervals import (
    Estimate,
    SubjectCounts,
    SubjectErrors,
    is_cross_validated,
    jackknife_interval,
    sites_of,
)
from cry_experiments.evaluation.predictions import classes_of


@dataclass(frozen=True)
class Scores(ABC):
    predictions: pd.DataFrame

    @property
    @abstractmethod
    def counts(self) -> SubjectCounts: ...

    @cached_property
    def score(self) -> Estimate:
        """The task's headline."""
        return self.counts.interval()

    @property
    def chance(self) -> float:
        return self.counts.chance

    @property
    def subjects(self) -> int:
        return len(set(self.predictions["subject"]) - {""})

    @property
    def only_answer(self) -> str | None:
        return None

    @abstractmethod
    def metrics(self) -> dict[str, float]:
        """Gives all that is logged of a held-out part."""

    @abstractmethod
    def brief_metrics(self) -> dict[str, float]:
        """Gives what is logged of the rows that a fit has seen."""

    @abstractmethod
    def baseline_metrics(self) -> dict[str, float]:
        """Gives what a model that ignores the sound would score."""


@dataclass(frozen=True)
class RegressionScores(Scores):
    @cached_property
    def counts(self) -> SubjectErrors:
        table = self.predictions
        errors = table[["predicted", "baseline"]].assign(total=table["label"].mean()).sub(table["label"], axis=0)
        sums = (errors**2).groupby(table["group"]).sum()
        total, left = sums[["total"]].to_numpy() + 1e-12, sums[["predicted"]].to_numpy()
        # Another corpus may have another mean, and a constant that happens to be nearer to it has learnt nothing.
        baseline = sums["baseline"].to_numpy() if is_cross_validated(table) else total.ravel()
        sites = sites_of(table, table["group"].to_numpy())
        return SubjectErrors(total, total - left, is_cross_validated(table), sites, baseline=baseline)

    @cached_property
    def mae(self) -> Estimate:
        errors = (self.predictions["label"] - self.predictions["predicted"]).abs().to_numpy()
        value, low, high = jackknife_interval(self.predictions, lambda rows: float(errors[rows].mean()))
        return Estimate(value, max(low, 0), high)

    @property
    def baseline_mae(self) -> float:
        return float((self.predictions["label"] - self.predictions["baseline"]).abs().mean())

    @cached_property
    def spearman(self) -> Estimate:
        pairs = self.predictions[["label", "predicted"]]

        def fishers_z(rows: np.ndarray) -> float:
            return float(np.arctanh(np.clip(np.nan_to_num(pairs[rows].corr("spearman").iloc[0, 1]), -0.9999, 0.9999)))

        return Estimate(*np.tanh(jackknife_interval(self.predictions, fishers_z)).tolist())

    def metrics(self) -> dict[str, float]:
        return self.score.metrics("r2") | self.mae.metrics("mae") | self.spearman.metrics("spearman")

    def brief_metrics(self) -> dict[str, float]:
        return {"r2": self.counts.score, "mae": self.mae.value}

    def baseline_metrics(self) -> dict[str, float]:
        return {"chance_r2": self.chance, "chance_mae": self.baseline_mae}


@dataclass(frozen=True)
class ClassificationScores(Scores):
    @cached_property
    def counts(self) -> SubjectCounts:
        labels = self.predictions["label"]
        return SubjectCounts.of(self.predictions, labels.str.casefold(), labels == self.predictions["predicted"])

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
    def only_answer(self) -> str | None:
        """If every fit answers one class whatever the clip: that class, or each fold's, in quotes."""
        fits = self.predictions.groupby("fold", dropna=False)
        by_fit = fits["predicted"]
        collapsed = by_fit.nunique().max() == 1 < min(by_fit.size().min(), fits["label"].nunique().max())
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
            "auc": pd.Series({name: self.auc([name]).value for name in self.classes}),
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
        _, ranks = np.unique(-self.predictions[f"p_{name}"].to_numpy(), return_inverse=True)
        own = (self.predictions["label"] == name).to_numpy()
        false, true = (np.r_[0, np.bincount(ranks, side).cumsum()] / max(side.sum(), 1) for side in (~own, own))
        return false, true

    def share(self, among: pd.Series, right: pd.Series) -> Estimate:
        """Gives the share of the clips that `among` marks which `right` marks too."""
        if not among.any():
            return Estimate(np.nan, np.nan, np.nan)
        return SubjectCounts.of(self.predictions[among], among[among], right[among]).interval()

    def recall(self, name: str) -> Estimate:
        return self.share(self.predictions["label"] == name, self.predictions["predicted"] == name)

    def auc(self, names: Sequence[str]) -> Estimate:
        """Gives the mean AUC of these classes, each against the rest. Its variance is Obuchowski's (1997)."""
        if len(self.classes) < 2:
            return Estimate(np.nan, np.nan, np.nan)
        placements = [self._placements(name) for name in names]
        residuals = 2 * np.mean([own.residuals for own in placements], axis=0)
        counts = placements[0] if len(names) == 1 else self.counts
        return counts.interval(float(np.mean([own.score for own in placements])), residuals)

    def _placements(self, name: str) -> SubjectCounts:
        """Each clip's hits are the share of the clips on the other side that it is rightly ranked against."""
        positive, given = self.predictions["label"] == name, self.predictions[f"p_{name}"]
        others = np.where(positive, (~positive).sum(), positive.sum())
        below = (given.rank() - given.groupby(positive).rank()) / others
        return SubjectCounts.of(self.predictions, positive, below.where(positive, 1 - below))

    def metrics(self) -> dict[str, float]:
        metrics = self.score.metrics("uar") | self.auc(self.classes).metrics("auc")
        metrics |= {"accuracy": self.accuracy, "macro_f1": self.per_class["f1"].mean()}
        for name, row in self.per_class.iterrows():
            metrics |= {f"{key}/{name}": value for key, value in self.recall(name).metrics("recall").items()}
            metrics |= {f"{key}/{name}": row[key] for key in ("precision", "f1")}
        return {key: float(value) for key, value in metrics.items()}

    def brief_metrics(self) -> dict[str, float]:
        return {"uar": self.counts.score, "accuracy": self.accuracy, "log_loss": self.log_loss}

    def baseline_metrics(self) -> dict[str, float]:
        return {"chance_uar": self.chance, "majority_accuracy": self.majority_accuracy}
