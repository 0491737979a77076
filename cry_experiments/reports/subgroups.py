"""Each subgroup's size, score and interval."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.breakdowns import split_into_subgroups
from cry_experiments.evaluation.intervals import FEW_SUBJECTS, Estimate
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores, Scores
from cry_experiments.evaluation.screening import ScreeningScores
from cry_experiments.reports.figures import BLUE, GREY, ImageFormat, canvas, format_label, render_figure

_NONE = Estimate(np.nan, np.nan, np.nan)
_MOST_DRAWN = 60


def subgroup_table(assessment: Assessment, columns: Sequence[str]) -> pd.DataFrame:
    """Gives a row for each subgroup of the headline part. Its `Note` says why a score is missing or rough."""
    rows = [
        {"Column": column, "Subgroup": name} | _row(assessment.task.scores(own), assessment)
        for column in columns
        for name, own in split_into_subgroups(assessment.headline.predictions, column).items()
    ]
    return pd.DataFrame(rows)


def subgroup_plot(table: pd.DataFrame, assessment: Assessment, image_format: ImageFormat = "png") -> bytes:
    """Draws UAR or, since R² depends on each subgroup's own spread, the mean error."""
    whole, shown = assessment.headline, table.nlargest(_MOST_DRAWN, "Clips").sort_index().reset_index()
    title, overall = ("Mean error", whole.mae) if isinstance(whole, RegressionScores) else ("UAR", whole.score)
    values, lows, highs = np.array(shown[title].tolist()).T
    with canvas(7, 1.2 + 0.26 * len(shown)) as figure:
        axes = figure.subplots()
        axes.axvline(overall.value, color=GREY, label="all clips")
        if isinstance(whole, ClassificationScores):
            axes.axvline(whole.chance, color=GREY, linestyle=":", label="chance")
        axes.hlines(shown.index, lows, highs, color=BLUE)
        axes.scatter(values, shown.index, color=np.where(shown["Note"] == "", BLUE, "white"), ec=BLUE, zorder=3)
        names = [
            f"{format_label(row.Column, 20)}: {format_label(row.Subgroup)} ({row.Subjects})"
            for row in shown.itertuples()
        ]
        axes.set_yticks(shown.index, names)
        axes.set(ylim=(len(shown) - 0.5, -0.5), ylabel="Subgroup (subjects)")
        axes.set(xlabel=f"{title}, 95% interval" + ". Open or absent: see the table's note" * any(shown["Note"]))
        largest = f"The {len(shown)} largest of {len(table)}" if len(shown) < len(table) else None
        figure.legend(loc="outside upper right", ncols=2, title=largest)
        return render_figure(figure, image_format)


def _row(scores: Scores, assessment: Assessment) -> dict[str, object]:
    independent, notes = scores.predictions["group"].nunique(), []
    if independent < FEW_SUBJECTS:
        notes.append(f"too small: {count_noun(independent, 'independent subject' if scores.subjects else 'recording')}")
    if isinstance(scores, RegressionScores):
        varies = scores.predictions["label"].nunique() > 1
        estimates = {"R²": scores.score if varies else _NONE, "Mean error": scores.mae}
        notes += [] if varies else ["one label, so no R²"]
    elif isinstance(scores, ClassificationScores):
        estimates = {"UAR": scores.score if len(scores.classes) > 1 else _NONE}
        if screening := assessment.screening.get(assessment.headline_part):
            own = ScreeningScores(scores, screening.positive)
            estimates |= {"Sensitivity": own.sensitivity, "Specificity": own.specificity}
        notes += _class_notes(scores, assessment.headline, enough=not notes)
    if independent == 1:
        estimates = {name: _NONE._replace(value=own.value) for name, own in estimates.items()}
    sizes = {"Clips": len(scores.predictions), "Subjects": scores.subjects or "unknown"}
    return {**sizes, **estimates, "Note": "; ".join(notes)}


def _class_notes(scores: ClassificationScores, whole: Scores, enough: bool) -> list[str]:
    if len(scores.classes) == 1:
        return [f"only {scores.classes[0]}, so no UAR; its recall is {scores.accuracy:.3f}"]
    absent = sorted(set(whole.predictions["label"]) - set(scores.classes))
    subjects = scores.predictions.groupby("label")["group"].nunique()
    thin = subjects.index[subjects < FEW_SUBJECTS] if enough else []
    return [f"no {abbreviate(absent)}, so UAR is over the other classes"] * bool(absent) + [
        f"under {FEW_SUBJECTS} subjects have {abbreviate(thin)}"
    ] * bool(len(thin))
