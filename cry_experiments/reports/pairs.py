"""Scores on subsets of the classes: every pair as a matrix, and growing sets as a curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.description import PART_TITLES
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, canvas, render_png
from cry_experiments.reports.pages import Section
from cry_experiments.reports.plots import draw_matrix


@dataclass(frozen=True)
class SubsetResult:
    classes: tuple[str, ...]
    assessment: Assessment
    seconds: float
    converged: bool | None

    def row(self) -> dict[str, object]:
        scores = ClassificationScores(self.assessment.headline.predictions)
        return {
            "classes": ", ".join(self.classes),
            "part": self.assessment.headline_part,
            "clips": len(scores.predictions),
            **scores.score.metrics("uar"),
            "chance": scores.chance,
            "accuracy": scores.accuracy,
            "majority_accuracy": scores.majority_accuracy,
            "train_accuracy": self.assessment.parts["train"].brief_metrics()["accuracy"],
            "fit_seconds": self.seconds,
            "converged": self.converged,
        }


@dataclass(frozen=True)
class PairwiseReport:
    classes: Sequence[str]
    results: Sequence[SubsetResult]

    @property
    def pairs(self) -> list[SubsetResult]:
        return [result for result in self.results if len(result.classes) == 2]

    @property
    def growing(self) -> list[SubsetResult]:
        return [result for result in self.results if result.classes == tuple(self.classes[: len(result.classes)])]

    def matrix_plot(self) -> bytes:
        side = min(2.4 + 0.45 * len(self.classes), 12)
        titles = {"uar": "UAR (chance is 0.5)", "accuracy": "Accuracy", "majority_accuracy": "Majority class"}
        rows = {pair.classes: pair.row() for pair in self.pairs}
        with canvas(3 * side, side) as figure:
            for axes, (measure, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
                matrix = pd.DataFrame(index=self.classes[1:], columns=self.classes[:-1], dtype=float)
                for (first, second), row in rows.items():
                    matrix.loc[second, first] = row[measure]
                draw_matrix(axes, matrix, 2 * matrix - 1, "{:.2f}", title)
            return render_png(figure)

    def growing_plot(self) -> bytes:
        table = pd.DataFrame([result.row() for result in self.growing], [len(r.classes) for r in self.growing])
        with canvas(7, 3.4) as figure:
            axes = figure.subplots()
            axes.fill_between(table.index, table["uar_low"], table["uar_high"], color=BLUE, alpha=0.12)
            axes.plot(table["uar"], "o-", color=BLUE, label="UAR, with its interval")
            axes.plot(table["chance"], "-", color=GREY, label="chance")
            axes.plot(table["accuracy"], "x--", color=ORANGE, label="accuracy")
            axes.plot(table["majority_accuracy"], ".:", color=ORANGE, label="majority class")
            axes.set(xlabel="Classes", xticks=table.index, ylim=(0, 1.02))
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
            return render_png(figure)

    def sections(self) -> list[Section]:
        warning = "A high accuracy on a lopsided pair may be no more than its majority class. UAR shows the difference."
        first = self.results[0].assessment
        scored = f"{PART_TITLES[first.headline_part]}; the split is '{first.split}'."
        return [
            Section("Every pair of classes", f"{scored} {warning}", _readable(self.pairs), [self.matrix_plot()]),
            Section("Growing sets of classes", "", _readable(self.growing), [self.growing_plot()]),
        ]


def cost_columns(seconds: float, converged: float | None) -> dict[str, object]:
    return {"Fit (s)": f"{seconds:.1f}", **({} if converged is None else {"Converged": "yes" if converged else "no"})}


def _readable(results: Sequence[SubsetResult]) -> pd.DataFrame:
    rows = [
        {"Classes": ", ".join(each.classes), **each.assessment.summary(), **cost_columns(each.seconds, each.converged)}
        for each in results
    ]
    return pd.DataFrame(rows)
