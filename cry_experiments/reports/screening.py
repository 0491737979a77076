"""A class that is screened for: its table, its ROC curve and its calibration."""

import numpy as np
import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.calibration import apply_temperature, fit_temperature
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.screening import ScreeningScores, calibration_curve, roc_band
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, ImageFormat, canvas, format_label, render_figure
from cry_experiments.reports.pages import Section
from cry_experiments.reports.tables import format_table


def screening_table(screening: ScreeningScores) -> pd.DataFrame:
    at = f"at a prevalence of {screening.prevalence:.3g}"
    rows = {
        f"Sensitivity for {screening.positive}": screening.sensitivity,
        "Specificity": screening.specificity,
        f"Positive predictive value {at}": screening.positive_predictive_value,
        f"Negative predictive value {at}": screening.negative_predictive_value,
    }
    if has_both_sides(screening):
        rows["AUC"] = screening.scores.auc([screening.positive])
    return pd.DataFrame(rows.items(), columns=["Measure", "Value"])


def has_both_sides(screening: ScreeningScores) -> bool:
    return screening.is_positive.nunique() == 2


def screening_plots(assessment: Assessment, image_format: ImageFormat = "png") -> dict[str, bytes]:
    """Gives the headline part's `roc` and `calibration`, if it has clips of the positive class and others."""
    screening = assessment.screening.get(assessment.headline_part)
    if not (screening and has_both_sides(screening)):
        return {}
    # A training run keeps its probabilities as they were before the stored model's temperature was fitted.
    temperature = fit_temperature(assessment.parts["cv"].predictions) if "cv" in assessment.parts else 1
    scaled = ClassificationScores(apply_temperature(screening.scores.predictions, temperature))
    return {
        "roc": _roc_plot(screening, image_format),
        "calibration": _calibration_plot(ScreeningScores(scaled, screening.positive), image_format),
    }


def screening_section(assessment: Assessment, part: str) -> Section:
    """`part` is the title of the headline part, for which the assessment must have screening scores."""
    screening = assessment.screening[assessment.headline_part]
    title, table = f"Screening for {screening.positive}", format_table(screening_table(screening))
    if not (plots := screening_plots(assessment)):
        return Section(title, f"{part}. The curves need clips of {screening.positive} and of other classes.", table)
    sentences = [
        f"{part}, with subjects as the unit.",
        "The prevalence is that of these clips; give your population's with --prevalence."
        * (not screening.given_prevalence),
        "The band holds at each false positive rate by itself.",
        "Each fold has its own threshold, so the operating point may lie off the curve."
        * (assessment.headline_part == "cv" and "threshold" in assessment.predictions),
        "The calibration plot has the probabilities at the stored model's temperature. With balanced class weights, "
        "they assume equally likely classes, and should follow the dashed curve; without, the diagonal.",
    ]
    return Section(title, " ".join(filter(None, sentences)), table, list(plots.values()))


def _roc_plot(screening: ScreeningScores, image_format: ImageFormat) -> bytes:
    band, found, cleared = roc_band(screening), screening.sensitivity, screening.specificity
    auc = "AUC {:.2f} ({:.2f} to {:.2f})".format(*screening.scores.auc([screening.positive]))
    with canvas(3.8, 4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        axes.plot(*screening.scores.roc(screening.positive), color=BLUE, label=auc)
        rates = band["false_positive_rate"]
        axes.fill_between(rates, band["low"], band["high"], color=BLUE, alpha=0.18, linewidth=0, label="95% band")
        axes.errorbar(
            1 - cleared.value,
            found.value,
            [[found.value - found.low], [found.high - found.value]],
            [[cleared.high - cleared.value], [cleared.value - cleared.low]],
            fmt="o",
            color=ORANGE,
            label="operating point",
        )
        axes.set(xlabel="1 − specificity", ylabel=f"Sensitivity for {format_label(screening.positive)}", aspect="equal")
        figure.legend(loc="outside upper right", ncols=2)
        return render_figure(figure, image_format)


def _calibration_plot(screening: ScreeningScores, image_format: ImageFormat) -> bytes:
    curve, name, given = calibration_curve(screening), format_label(screening.positive, 24), np.linspace(0, 1, 101)
    others = len(screening.scores.confusion.columns) - 1
    weighted = given * screening.prevalence * others
    with canvas(3.8, 4) as figure:
        axes = figure.subplots()
        axes.plot([0, 1], [0, 1], color=GREY, linestyle=":")
        expected = weighted / (weighted + (1 - given) * (1 - screening.prevalence))
        axes.plot(given, expected, "--", color=ORANGE, label="expected with balanced class weights")
        reach = [curve["share"] - curve["low"], curve["high"] - curve["share"]]
        axes.errorbar(curve["probability"], curve["share"], reach, fmt="o", color=BLUE, label="observed, 95% interval")
        axes.set(xlabel=f"Probability of {name}", ylabel=f"Share of the clips that are {name}", aspect="equal")
        figure.legend(loc="outside upper right")
        return render_figure(figure, image_format)
