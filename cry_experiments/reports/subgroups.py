"""Scores by subgroup, such as sex or ward: a table of each subgroup's size, score and interval, and its plot."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.breakdowns import split_into_subgroups
from cry_experiments.evaluation.intervals import FEW_SUBJECTS, UNDEFINED, Estimate
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores, Scores
from cry_experiments.evaluation.screening import ScreeningScores
from cry_experiments.evaluation.subjects import pool_by_subject
from cry_experiments.reports.plots import BLUE, GREY, ImageFormat, canvas, format_label, render_figure

_MAX_SUBGROUPS_DRAWN = 60


def subgroup_table(assessment: Assessment, columns: Sequence[str]) -> pd.DataFrame:
    """Return a row for each subgroup of the headline part. Its `Note` says why a score is missing or rough."""
    by_subject = assessment.unit == "subject"
    rows = []
    for column in columns:
        for name, predictions in split_into_subgroups(assessment.by_clip.headline.predictions, column).items():
            scores = assessment.task.scores(pool_by_subject(predictions) if by_subject else predictions)
            rows.append(
                {
                    "Column": column,
                    "Subgroup": name,
                    "Clips": len(predictions),
                    "Subjects": scores.subjects or "unknown",
                    **_compute_estimates(scores, assessment),
                    "Note": "; ".join(_list_notes(scores, assessment.headline)),
                }
            )
    return pd.DataFrame(rows)


def plot_subgroups(table: pd.DataFrame, overall: Scores, image_format: ImageFormat = "png") -> bytes:
    """Draw the scores in a `subgroup_table`, beside the `overall` score of all clips."""
    if isinstance(overall, RegressionScores):  # R² would depend on each subgroup's own spread
        metric = "Mean error"
        overall_value = overall.mae.value
    else:
        metric = "UAR"
        overall_value = overall.score.value

    shown = table.nlargest(_MAX_SUBGROUPS_DRAWN, "Clips").sort_index().reset_index()
    values, lows, highs = np.array(shown[metric].tolist()).T
    names = [
        f"{format_label(row.Column, 20)}: {format_label(row.Subgroup)} ({row.Subjects})" for row in shown.itertuples()
    ]
    xlabel = f"{metric}, 95% interval"
    if any(shown["Note"]):
        xlabel += ". Open or absent: see the table's note"

    with canvas(7, 1.2 + 0.26 * len(shown)) as figure:
        axes = figure.subplots()
        axes.axvline(overall_value, color=GREY, label=f"all {overall.unit}s")
        if isinstance(overall, ClassificationScores):
            axes.axvline(overall.chance, color=GREY, linestyle=":", label="chance")
        axes.hlines(shown.index, lows, highs, color=BLUE)
        axes.scatter(values, shown.index, color=np.where(shown["Note"] == "", BLUE, "white"), ec=BLUE, zorder=3)
        axes.set_yticks(shown.index, names)
        axes.set(xlabel=xlabel, ylabel="Subgroup (subjects)", ylim=(len(shown) - 0.5, -0.5))
        legend_title = f"The {len(shown)} largest of {len(table)}" if len(shown) < len(table) else None
        figure.legend(loc="outside upper right", ncols=2, title=legend_title)
        return render_figure(figure, image_format)


def _compute_estimates(scores: Scores, assessment: Assessment) -> dict[str, Estimate]:
    estimates = {}
    if isinstance(scores, RegressionScores):
        estimates["R²"] = scores.score if scores.predictions["label"].nunique() > 1 else UNDEFINED
        estimates["Mean error"] = scores.mae
    elif isinstance(scores, ClassificationScores):
        estimates["UAR"] = scores.score if len(scores.classes) > 1 else UNDEFINED
        if overall_screening := assessment.screening.get(assessment.headline_part):
            screening = ScreeningScores(scores, overall_screening.positive)
            estimates["Sensitivity"] = screening.sensitivity
            estimates["Specificity"] = screening.specificity

    if scores.predictions["group"].nunique() == 1:  # one subject gives no interval
        return {name: Estimate(estimate.value, np.nan, np.nan) for name, estimate in estimates.items()}
    return estimates


def _list_notes(scores: Scores, overall: Scores) -> list[str]:
    notes = []
    groups = scores.predictions["group"].nunique()
    is_too_small = groups < FEW_SUBJECTS
    if is_too_small:
        notes.append(f"too small: {count_noun(groups, 'independent subject' if scores.subjects else 'recording')}")

    if not isinstance(scores, ClassificationScores):
        if scores.predictions["label"].nunique() <= 1:
            notes.append("one label, so no R²")
        return notes
    if len(scores.classes) == 1:
        notes.append(f"only {scores.classes[0]}, so no UAR; its recall is {scores.accuracy:.3f}")
        return notes

    absent = sorted(set(overall.predictions["label"]) - set(scores.classes))
    if absent:
        notes.append(f"no {abbreviate(absent)}, so UAR is over the other classes")
    groups_by_class = scores.predictions.groupby("label")["group"].nunique()
    rare = groups_by_class.index[groups_by_class < FEW_SUBJECTS]
    if len(rare) and not is_too_small:
        notes.append(f"under {FEW_SUBJECTS} subjects have {abbreviate(rare)}")
    return notes
