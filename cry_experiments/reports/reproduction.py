"""The report of `cry reproduce`: the published study's recipes on a corpus, beside the figures that it reported."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment, describe_doubts
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.pages import Section, render_page
from cry_experiments.reports.pairs import PairwiseReport, fit_columns
from cry_experiments.reports.plots import plot_curves
from cry_experiments.reports.run import Report


class Recipe(NamedTuple):
    """A model with a published preset, or with its defaults."""

    model: str
    preset: str | None = None

    def __str__(self) -> str:
        return f"{self.model}, {self.preset or 'default'}"


BASELINE = Recipe("majority")
PUBLISHED_ACCURACIES = {
    BASELINE: "43.45%",
    Recipe("mlp", "deleanu-4layer"): "43.45%",
    Recipe("mlp", "deleanu-3layer"): "38.77%",
    Recipe("mlp"): "",
    Recipe("linear_svc", "deleanu"): "about 39%, on five classes",
    Recipe("linear_svc"): "",
    Recipe("tabnet", "deleanu"): "47%",
    Recipe("tabnet", "deleanu-9step"): "not reported",
    Recipe("tabnet"): "",
}
"""Each recipe that is run, with the test accuracy that the study reports on SPLANN."""


class ScoredRun(Protocol):
    """What the report needs of a training run's result, whose class is in the layer above."""

    @property
    def run_id(self) -> str: ...

    @property
    def metrics(self) -> Mapping[str, float]: ...

    @property
    def report(self) -> Report: ...


@dataclass(frozen=True)
class GridPoint:
    """The scores of one point of a published grid. `seconds` and `converged` are those of its fit on the first fold."""

    settings: Mapping[str, Any]
    assessment: Assessment
    seconds: float
    converged: float | None

    def row(self) -> dict[str, object]:
        """Return its row of the grid's table."""
        row: dict[str, object] = {name: str(value) for name, value in self.settings.items()}
        if "test" in self.assessment.parts:
            row["First fold's UAR"] = self.assessment.by_clip.parts["cv"].score.value
        return row | fit_columns(self.assessment, self.seconds, self.converged)


@dataclass(frozen=True)
class StudyReport:
    """Every experiment of the study, as one page.

    Attributes:
        runs: Each recipe's training run.
        grids: The points of each recipe that has a grid.
        pairs: The scores on subsets of the classes.
        continued_recipe: The recipe whose model was stored, loaded and trained further.
        continued_run: The run that trained it further.
        notes: What a reader should know about the corpus and the settings.
    """

    corpus: str
    runs: Mapping[Recipe, ScoredRun]
    grids: Mapping[Recipe, Sequence[GridPoint]]
    pairs: PairwiseReport
    continued_recipe: Recipe
    continued_run: ScoredRun
    notes: list[str]

    @property
    def sentence(self) -> str:
        uars = {recipe: run.report.assessment.by_clip.headline.score.value for recipe, run in self.runs.items()}
        published = [uar for recipe, uar in uars.items() if recipe.preset]
        defaults = [uar for recipe, uar in uars.items() if not recipe.preset and recipe != BASELINE]
        return (
            f"On {self.corpus}, the published recipes have UARs from {min(published):.3f} to {max(published):.3f}, "
            f"and the defaults from {min(defaults):.3f} to {max(defaults):.3f}; "
            f"chance is {self.runs[BASELINE].metrics['chance_uar']:.3f}."
        )

    @property
    def all_notes(self) -> list[str]:
        """The notes, followed by the doubts about any run's score."""
        return self.notes + describe_doubts(run.report.assessment for run in self.runs.values())

    def rows(self) -> list[dict[str, Any]]:
        """Return the rows of `recipes.csv`."""
        rows = []
        for recipe, run in self.runs.items():
            assessment = run.report.assessment
            row = {
                "recipe": str(recipe),
                "run_id": run.run_id,
                "verdict": assessment.verdict,
                **assessment.by_clip.headline.score.metrics("uar"),
                **assessment.headline.score.metrics(assessment.score_name),
                "accuracy": assessment.by_clip.headline.brief_metrics()["accuracy"],
            }
            rows.append(row)
        return rows

    def html(self) -> str:
        sections = [
            self._overview_section(),
            *(self._grid_section(recipe) for recipe in self.grids),
            *self.pairs.sections(),
            self._continued_section(),
            *(self._recipe_section(recipe) for recipe in self.runs if recipe != BASELINE),
        ]
        return render_page(f"The 2020 cry study on {self.corpus}", self.sentence, self.all_notes, sections)

    def _overview_section(self) -> Section:
        rows = [
            {
                "Recipe": str(recipe),
                **fit_columns(run.report.assessment, run.metrics["fit_seconds"]),
                "Verdict": run.report.assessment.verdict,
                "Published accuracy on SPLANN": PUBLISHED_ACCURACIES[recipe],
            }
            for recipe, run in self.runs.items()
        ]
        text = "The published recipes keep their settings, and are scored by this project's protocol."
        return Section("Published recipes, defaults and the majority baseline", text, pd.DataFrame(rows))

    def _grid_section(self, recipe: Recipe) -> Section:
        if self.runs[recipe].report.assessment.headline_part == "test":
            text = "Scored on the test part, as in the study. Choose by the fold."
        else:
            text = "Scored on the first fold."
        return Section(f"Grid: {recipe}", text, pd.DataFrame([point.row() for point in self.grids[recipe]]))

    def _continued_section(self) -> Section:
        before = self.runs[self.continued_recipe]
        after = self.continued_run
        text = (
            f"{self.continued_recipe} was stored, loaded and trained again. Its log loss on the training rows was "
            f"{before.metrics['train_log_loss']:.4g} when stored, {after.metrics['start_log_loss']:.4g} "
            f"when loaded, and {after.metrics['train_log_loss']:.4g} afterwards. {after.report.sentence}"
        )
        return Section("Training further", text, images=[plot_curves(after.report.curves, {})])

    def _recipe_section(self, recipe: Recipe) -> Section:
        run = self.runs[recipe]
        report = run.report
        text = " ".join([report.sentence, *report.assessment.notes(), f"Run {run.run_id}."])
        per_class = ClassificationScores(report.assessment.headline.predictions).per_class
        images = [report.answers_plots[report.assessment.headline_part]]
        if len(report.curves) > 1:
            images.append(plot_curves(report.curves, report.fold_curves))
        return Section(str(recipe), text, per_class.reset_index(names="class"), images)
