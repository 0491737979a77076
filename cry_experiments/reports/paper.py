"""The files that a paper is made of: the methods, tables as CSV and LaTeX, figures, and one document of them all."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import pandas as pd

from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.checklist import checklist_table
from cry_experiments.reports.cues import (
    effects_table,
    feature_group_shares,
    format_heading,
    plot_effects,
    plot_feature_groups,
    plot_importances,
)
from cry_experiments.reports.description import added_value_table, class_table, score_table, shortcut_table
from cry_experiments.reports.latex import Exhibit, as_latex, render_document
from cry_experiments.reports.methods import render_methods
from cry_experiments.reports.pages import as_csv
from cry_experiments.reports.participants import characteristics_table, flow_table, plot_flow
from cry_experiments.reports.plots import ImageFormat, plot_roc
from cry_experiments.reports.risks import RiskReport
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunRecord
from cry_experiments.reports.screening import plot_screening, screening_table
from cry_experiments.reports.subgroups import plot_subgroups

DOCUMENT = "report.tex"
_PRINTED_THRESHOLDS = (0.05, 0.1, 0.2, 0.3, 0.5, 0.7)

_EXHIBITS = {
    "flow": ("Flow of participants", "A subject counts as left out if none of its clips is used."),
    "characteristics": (
        "Characteristics",
        "The columns as the run logged them: unless --log-columns names one, its large numbers are rounded, and a "
        "value that only one subject has is (rare).",
    ),
    "scores": ("Scores", "Of the held-out parts."),
    "added_value": ("What the sound adds", "{headline}. The last row is both less the covariates alone, paired."),
    "screening": ("Screening", "{headline}."),
    "classes": ("Scores by class", "{headline}."),
    "confusion_matrix": ("Confusion matrix", "{headline}."),
    "predicted_against_label": ("Answers against labels", "{headline}."),
    "roc": ("ROC curves", "{headline}."),
    "calibration": (
        "Calibration",
        "{headline}. A slope of 1 and an intercept of 0 are perfect. Under a slope of 1 the answers are too extreme, "
        "and under an intercept of 0 too high.",
    ),
    "decision_curve": (
        "Decision curve",
        "{headline}. The net benefit of acting on all, on none, and on those whose risk reaches a threshold. A model "
        "helps where it beats both.",
    ),
    "score_by_clips": (
        "More clips from each subject",
        "{headline}, without any threshold. The same subjects give at most so many clips, which are drawn at random.",
    ),
    "subgroups": ("Scores by subgroup", "{headline}."),
    "confounds": ("The label without the cry", "{headline}. A simple model was given one of these at a time."),
    "families": ("Influence by family of features", "Of the final fit."),
    "feature_influence": ("The most influential features", "Of the final fit."),
    "cues": ("The clearest cues", "They describe the data, whatever the model."),
    "errors": ("The worst errors", "Of single clips. errors.csv has all."),
    "subjects": ("Scores by subject", "Of each subject's clips, the worst first."),
    "checklist": ("Checklist for TRIPOD+AI", "The numbers are the statement's. Its own words are what a journal asks."),
}
"""The title and the caption of each table and figure, by its files' name, in the document's order."""

Drawing = Callable[[ImageFormat], bytes]


class _Table(NamedTuple):
    """A table in full, for its CSV file, and as much of it as belongs on a page, for its LaTeX file."""

    full: pd.DataFrame
    printed: pd.DataFrame


def render_paper_files(record: RunRecord, report: Report, subgroups: pd.DataFrame) -> dict[str, bytes]:
    """Return each file's content by its name. All are about the headline part, but `scores` has each held-out part."""
    subgroup_columns = list(subgroups["Column"].unique()) if len(subgroups) else []
    methods = render_methods(record, report, subgroup_columns)
    risks = RiskReport(report.assessment, record.balances_classes)
    tables = _collect_tables(record, report, risks, subgroups)
    figures = _collect_figures(report, risks, subgroups) | {"flow": partial(plot_flow, tables["flow"].full)}
    checklist = checklist_table(["methods", *tables])
    tables["checklist"] = _Table(checklist, checklist)

    files = {"methods.md": methods.encode()}
    for name, table in tables.items():
        files[f"{name}.csv"] = as_csv(table.full).encode()
        files[f"{name}.tex"] = as_latex(table.printed).encode()
    for name, draw in figures.items():
        files[f"{name}.svg"] = draw("svg")
        files[f"{name}.pdf"] = draw("pdf")
    if risks.classes:
        files["risks.csv"] = as_csv(risks.risk_table()).encode()

    headline = report.headline_title + report.assessment.unit_suffix
    exhibits = [
        Exhibit(name, title, caption.format(headline=headline), name in tables, name in figures)
        for name, (title, caption) in _EXHIBITS.items()
        if name in tables or name in figures
    ]
    files[DOCUMENT] = render_document(report.title, methods, exhibits).encode()
    return files


def _collect_tables(record: RunRecord, report: Report, risks: RiskReport, subgroups: pd.DataFrame) -> dict[str, _Table]:
    """Return the tables that have any rows."""
    assessment = report.assessment
    label = record.options.get("label", "label")
    printed_whole = {
        "flow": flow_table(record.flow, assessment),
        "characteristics": characteristics_table(assessment, label, record.options.get("covariates", ())),
        "scores": score_table(assessment, held_out_only=True),
        "added_value": added_value_table(assessment),
        "calibration": risks.calibration_table(),
        "subgroups": subgroups,
        "confounds": shortcut_table(assessment),
    }
    scores = assessment.headline
    if isinstance(scores, ClassificationScores):
        printed_whole["classes"] = class_table(scores)
        printed_whole["confusion_matrix"] = scores.confusion.add_prefix("Answered ").reset_index(names="True class")
    if screening := assessment.screening.get(assessment.headline_part):
        printed_whole["screening"] = screening_table(screening)
    if report.importances is not None:
        shares = feature_group_shares(report.importances)
        if len(shares) > 1:
            printed_whole["families"] = shares.rename(columns=format_heading)

    tables = {name: _Table(table, table) for name, table in printed_whole.items()}
    if risks.classes:
        curves = risks.decision_table
        tables["decision_curve"] = _Table(curves, curves[curves["Threshold"].isin(_PRINTED_THRESHOLDS)])
    if report.clip_counts:
        tables["score_by_clips"] = _Table(report.clip_counts.scores, report.clip_counts.table())
    if errors := report.errors:
        tables["subjects"] = _Table(errors.subjects, errors.subject_table(max_rows=None))
        tables["errors"] = _Table(errors.errors, errors.error_table())
    if len(report.effects):
        tables["cues"] = _Table(report.effects, effects_table(report.effects))
    return {name: table for name, table in tables.items() if len(table.printed)}


def _collect_figures(report: Report, risks: RiskReport, subgroups: pd.DataFrame) -> dict[str, Drawing]:
    assessment = report.assessment
    scores = assessment.headline
    plot_answers = partial(report.plot_part, assessment.headline_part)
    figures: dict[str, Drawing] = {}
    if isinstance(scores, ClassificationScores):
        figures["confusion_matrix"] = plot_answers
        if assessment.screening and risks.classes:
            figures["roc"] = lambda image_format: plot_screening(assessment, image_format)["roc"]
        elif not assessment.has_one_class:
            figures["roc"] = partial(plot_roc, scores)
    else:
        figures["predicted_against_label"] = plot_answers
    if risks.classes:
        figures["calibration"] = risks.plot_calibration
        figures["decision_curve"] = risks.plot_decision_curves

    if report.clip_counts:
        figures["score_by_clips"] = report.clip_counts.plot
    if report.errors and len(report.errors.subjects):
        figures["subjects"] = report.errors.plot_subjects
    if len(subgroups):
        figures["subgroups"] = partial(plot_subgroups, subgroups, scores)
    if report.importances is not None:
        figures["feature_influence"] = partial(plot_importances, report.importances)
        if len(feature_group_shares(report.importances)) > 1:
            figures["families"] = partial(plot_feature_groups, report.importances)
    if len(report.effects) and report.effects["effect"].notna().any():
        figures["cues"] = partial(plot_effects, report.effects)
    return figures
