"""The report of `cry pairwise`: every pair of classes as a matrix, and growing sets of classes as a curve."""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.description import PART_TITLES, score_columns
from cry_experiments.reports.pages import Section, render_page
from cry_experiments.reports.plots import BLUE, GREY, ORANGE, canvas, draw_matrix, render_figure


@dataclass(frozen=True)
class SubsetResult:
    """A model's scores on a subset of the classes. `seconds` and `converged` are those of its final fit."""

    classes: tuple[str, ...]
    assessment: Assessment
    seconds: float
    converged: bool | None

    @property
    def name(self) -> str:
        return ", ".join(self.classes)

    @property
    def uar(self) -> float:
        return self.assessment.by_clip.headline.score.value

    def row(self) -> dict[str, object]:
        """Return its row of `pairwise.csv`."""
        scores = ClassificationScores(self.assessment.by_clip.headline.predictions)
        return {
            "classes": self.name,
            "part": self.assessment.headline_part,
            "clips": scores.clips,
            **scores.score.metrics("uar"),
            **self.assessment.headline.score.metrics(self.assessment.score_name),
            "chance": scores.chance,
            "accuracy": scores.accuracy,
            "majority_accuracy": scores.majority_accuracy,
            "train_accuracy": self.assessment.by_clip.parts["train"].brief_metrics()["accuracy"],
            "fit_seconds": self.seconds,
            "converged": self.converged,
        }


@dataclass(frozen=True)
class PairwiseReport:
    """The results of all subsets of the classes, as plots, tables and a page.

    Attributes:
        title: The model and the corpus.
        classes: Every class that was scored, in the order in which the sets grow.
        results: One for each pair, and one for each larger set.
    """

    title: str
    classes: Sequence[str]
    results: Sequence[SubsetResult]

    @property
    def pairs(self) -> list[SubsetResult]:
        return [result for result in self.results if len(result.classes) == 2]

    @property
    def growing_sets(self) -> list[SubsetResult]:
        """The results of the first two classes, the first three and so on."""
        return [result for result in self.results if result.classes == tuple(self.classes[: len(result.classes)])]

    @property
    def sentence(self) -> str:
        uars = [pair.uar for pair in self.pairs]
        return (
            f"Over {count_noun(len(uars), 'pair')}, {self.title} has UARs from {min(uars):.3f} to {max(uars):.3f}; "
            "chance is 0.5."
        )

    def html(self, notes: Sequence[str]) -> str:
        return render_page(f"Pairs of classes: {self.title}", self.sentence, notes, self.sections())

    def sections(self) -> list[Section]:
        """Return the sections of its page, which the report of `cry reproduce` shows too."""
        assessment = self.results[0].assessment
        text = (
            f"{PART_TITLES[assessment.headline_part]}; the split is '{assessment.split}'. "
            "A high accuracy on a lopsided pair may be no more than its majority class. UAR shows the difference."
        )
        return [
            Section("Every pair of classes", text, _display_table(self.pairs), [self.plot_matrix()]),
            Section("Growing sets of classes", "", _display_table(self.growing_sets), [self.plot_growing_sets()]),
        ]

    def plot_matrix(self) -> bytes:
        """Return a PNG of three matrices of the pairs: their UAR, their accuracy and that of their majority class."""
        side = min(2.4 + 0.45 * len(self.classes), 12)
        titles = {"uar": "UAR (chance is 0.5)", "accuracy": "Accuracy", "majority_accuracy": "Majority class"}
        rows = {pair.classes: pair.row() for pair in self.pairs}
        with canvas(3 * side, side) as figure:
            for axes, (metric, title) in zip(figure.subplots(1, 3), titles.items(), strict=True):
                matrix = pd.DataFrame(index=self.classes[1:], columns=self.classes[:-1], dtype=float)
                for (first, second), row in rows.items():
                    matrix.loc[second, first] = row[metric]
                draw_matrix(axes, matrix, 2 * matrix - 1, "{:.2f}", title)
            return render_figure(figure)

    def plot_growing_sets(self) -> bytes:
        """Return a PNG of the scores against the number of classes."""
        sizes = [len(result.classes) for result in self.growing_sets]
        table = pd.DataFrame([result.row() for result in self.growing_sets], index=sizes)
        with canvas(7, 3.4) as figure:
            axes = figure.subplots()
            axes.fill_between(table.index, table["uar_low"], table["uar_high"], color=BLUE, alpha=0.12)
            axes.plot(table["uar"], "o-", color=BLUE, label="UAR, with its interval")
            axes.plot(table["chance"], "-", color=GREY, label="chance")
            axes.plot(table["accuracy"], "x--", color=ORANGE, label="accuracy")
            axes.plot(table["majority_accuracy"], ".:", color=ORANGE, label="majority class")
            axes.set(xlabel="Classes", xticks=table.index, ylim=(0, 1.02))
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
            return render_figure(figure)


def fit_columns(assessment: Assessment, seconds: float, converged: float | None = None) -> dict[str, object]:
    """Return a classifier's row: its headline scores, its time to fit and, if known, whether it converged."""
    scores = assessment.by_clip.headline
    columns = {assessment.score_title: assessment.headline.score.brief(), **score_columns(scores)}
    columns["UAR"] = scores.score.brief()
    columns["Classes answered"] = scores.predictions["predicted"].nunique()
    if "train" in assessment.parts:
        columns["Train accuracy"] = assessment.by_clip.parts["train"].brief_metrics()["accuracy"]
    columns["Fit (s)"] = f"{seconds:.1f}"
    if converged is not None:
        columns["Converged"] = "yes" if converged else "no"
    return columns


def _display_table(results: Sequence[SubsetResult]) -> pd.DataFrame:
    rows = [
        {"Classes": result.name, **fit_columns(result.assessment, result.seconds, result.converged)}
        for result in results
    ]
    return pd.DataFrame(rows)
