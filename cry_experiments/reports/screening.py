"""The report on a class that is screened for: its table, its ROC curve and its calibration plot."""

import numpy as np
import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.screening import ScreeningScores, calibration_curve, roc_band
from cry_experiments.reports.description import PART_TITLES
from cry_experiments.reports.pages import Section, format_table
from cry_experiments.reports.plots import BLUE, GREY, ORANGE, ImageFormat, canvas, format_label, render_figure


def screening_section(assessment: Assessment) -> Section:
    """Return the report's section on the headline part, which must have screening scores."""
    screening = assessment.screening[assessment.headline_part]
    part_title = PART_TITLES[assessment.headline_part] + assessment.unit_suffix
    title = f"Screening for {screening.positive}"
    table = format_table(screening_table(screening))
    plots = plot_screening(assessment)
    if not plots:
        text = f"{part_title}. The curves need clips of {screening.positive} and of other classes."
        return Section(title, text, table)

    sentences = [f"{part_title}, with subjects as the unit."]
    if not screening.given_prevalence:
        sentences.append(f"The prevalence is that of these {assessment.unit}s; give yours with --prevalence.")
    sentences.append("The band holds at each false positive rate by itself.")
    if assessment.headline_part == "cv" and "threshold" in assessment.predictions:
        sentences.append("Each fold has its own threshold, so the operating point may lie off the curve.")
    sentences.append(
        "The calibration plot has the probabilities at the stored model's temperature. With balanced class weights, "
        "they assume equally likely classes, and should follow the dashed curve; without, the diagonal."
    )
    return Section(title, " ".join(sentences), table, list(plots.values()))


def screening_table(screening: ScreeningScores) -> pd.DataFrame:
    """Return a row for each measure of screening, with its estimate."""
    rows = [(metric.full_title, metric.estimate) for metric in screening.reported]
    if _has_both_sides(screening):
        rows.append(("AUC", screening.scores.auc([screening.positive])))
    return pd.DataFrame(rows, columns=["Measure", "Value"])


def plot_screening(assessment: Assessment, image_format: ImageFormat = "png") -> dict[str, bytes]:
    """Draw the headline part's `roc` and `calibration`, if it has clips of a positive class and of others."""
    screening = assessment.screening.get(assessment.headline_part)
    if screening is None or not _has_both_sides(screening):
        return {}

    calibrated = ClassificationScores(assessment.calibrated)
    return {
        "roc": _plot_roc(screening, image_format),
        "calibration": _plot_calibration(ScreeningScores(calibrated, screening.positive), image_format),
    }


def _has_both_sides(screening: ScreeningScores) -> bool:
    return screening.is_positive.nunique() == 2


def _plot_roc(screening: ScreeningScores, image_format: ImageFormat) -> bytes:
    band = roc_band(screening)
    sensitivity = screening.sensitivity
    specificity = screening.specificity
    auc = "AUC " + screening.scores.auc([screening.positive]).brief(".2f")

    with canvas(3.8, 4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        axes.plot(*screening.scores.roc(screening.positive), color=BLUE, label=auc)
        rates = band["false_positive_rate"]
        axes.fill_between(rates, band["low"], band["high"], color=BLUE, alpha=0.18, linewidth=0, label="95% band")
        axes.errorbar(
            1 - specificity.value,
            sensitivity.value,
            yerr=[[sensitivity.value - sensitivity.low], [sensitivity.high - sensitivity.value]],
            xerr=[[specificity.high - specificity.value], [specificity.value - specificity.low]],
            fmt="o",
            color=ORANGE,
            label="operating point",
        )
        axes.set(xlabel="1 − specificity", ylabel=f"Sensitivity for {format_label(screening.positive)}", aspect="equal")
        figure.legend(loc="outside upper right", ncols=2)
        return render_figure(figure, image_format)


def _plot_calibration(screening: ScreeningScores, image_format: ImageFormat) -> bytes:
    curve = calibration_curve(screening)
    error_bars = [curve["share"] - curve["low"], curve["high"] - curve["share"]]
    name = format_label(screening.positive, 24)

    # Bayes' rule turns a probability among equally likely classes into one at this prevalence.
    probabilities = np.linspace(0, 1, 101)
    other_classes = len(screening.scores.confusion.columns) - 1
    weighted = probabilities * screening.prevalence * other_classes
    expected = weighted / (weighted + (1 - probabilities) * (1 - screening.prevalence))

    with canvas(3.8, 4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        axes.plot(probabilities, expected, "--", color=ORANGE, label="expected with balanced class weights")
        axes.errorbar(
            curve["probability"], curve["share"], yerr=error_bars, fmt="o", color=BLUE, label="observed, 95% interval"
        )
        ylabel = f"Share of the {screening.scores.unit}s that are {name}"
        axes.set(xlabel=f"Probability of {name}", ylabel=ylabel, aspect="equal")
        figure.legend(loc="outside upper right")
        return render_figure(figure, image_format)
