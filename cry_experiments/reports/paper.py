"""The files that a paper is made of: the methods, each table as CSV and LaTeX, and SVG figures."""

from typing import NamedTuple

import pandas as pd

from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.cues import (
    effects_table,
    feature_group_shares,
    format_heading,
    plot_effects,
    plot_feature_groups,
    plot_importances,
)
from cry_experiments.reports.description import class_table, score_table, shortcut_table
from cry_experiments.reports.methods import render_methods
from cry_experiments.reports.pages import as_csv, as_latex
from cry_experiments.reports.plots import plot_roc
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunRecord
from cry_experiments.reports.screening import plot_screening, screening_table
from cry_experiments.reports.subgroups import plot_subgroups


class _Table(NamedTuple):
    """A table in full, for its CSV file, and as much of it as belongs on a page, for its LaTeX file."""

    full: pd.DataFrame
    printed: pd.DataFrame


def render_paper_files(record: RunRecord, report: Report, subgroups: pd.DataFrame) -> dict[str, bytes]:
    """Return each file's content by its name. All are about the headline part, but `scores` has each held-out part."""
    subgroup_columns = list(subgroups["Column"].unique()) if len(subgroups) else []
    files = {"methods.md": render_methods(record, report, subgroup_columns).encode()}
    for name, table in _collect_tables(report, subgroups).items():
        if len(table.printed):
            files[f"{name}.csv"] = as_csv(table.full).encode()
            files[f"{name}.tex"] = as_latex(table.printed).encode()
    for name, image in _draw_figures(report, subgroups).items():
        files[f"{name}.svg"] = image
    return files


def _collect_tables(report: Report, subgroups: pd.DataFrame) -> dict[str, _Table]:
    assessment = report.assessment
    printed_whole = {
        "scores": score_table(assessment, held_out_only=True),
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
    if errors := report.errors:
        tables["subjects"] = _Table(errors.subjects, errors.subject_table(max_rows=None))
        tables["errors"] = _Table(errors.errors, errors.error_table())
    if len(report.effects):
        tables["cues"] = _Table(report.effects, effects_table(report.effects))
    return tables


def _draw_figures(report: Report, subgroups: pd.DataFrame) -> dict[str, bytes]:
    part = report.assessment.headline_part
    scores = report.assessment.headline
    figures = {}
    if isinstance(scores, ClassificationScores):
        figures["confusion_matrix"] = report.plot_part(part, "svg")
        figures |= plot_screening(report.assessment, "svg")
        if "roc" not in figures:
            figures["roc"] = plot_roc(scores, "svg")
    else:
        figures["predicted_against_label"] = report.plot_part(part, "svg")

    if report.errors and len(report.errors.subjects):
        figures["subjects"] = report.errors.plot_subjects("svg")
    if len(subgroups):
        figures["subgroups"] = plot_subgroups(subgroups, scores, "svg")
    if report.importances is not None:
        figures["feature_influence"] = plot_importances(report.importances, "svg")
        if len(feature_group_shares(report.importances)) > 1:
            figures["families"] = plot_feature_groups(report.importances, "svg")
    if len(report.effects) and report.effects["effect"].notna().any():
        figures["cues"] = plot_effects(report.effects, "svg")
    return figures
