"""The files that a paper is made of: SVG figures, each table as CSV and LaTeX, and the methods."""

import pandas as pd

from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.cues import effects_table, family_plot, feature_group_shares, forest_plot, importance_plot
from cry_experiments.reports.description import PART_TITLES
from cry_experiments.reports.methods import methods
from cry_experiments.reports.plots import plot_answers, plot_roc
from cry_experiments.reports.run import Report, class_table
from cry_experiments.reports.run_record import RunRecord
from cry_experiments.reports.screening import screening_plots, screening_table
from cry_experiments.reports.subgroups import subgroup_plot
from cry_experiments.reports.tables import as_csv, as_latex


def paper_files(record: RunRecord, report: Report, subgroups: pd.DataFrame) -> dict[str, bytes]:
    """Gives each file's content by its name. All are of the headline part, but for `scores`, which has every part."""
    texts = {"methods.md": methods(record, report, list(subgroups["Column"].unique()) if len(subgroups) else [])}
    for name, (whole, shown) in _tables(report, subgroups).items():
        if len(shown):
            texts |= {f"{name}.csv": as_csv(whole), f"{name}.tex": as_latex(shown)}
    figures = {f"{name}.svg": image for name, image in _figures(report, subgroups).items()}
    return {name: text.encode() for name, text in texts.items()} | figures


def _tables(report: Report, subgroups: pd.DataFrame) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
    """Gives each table in full, and as much of it as belongs on a page."""
    assessment = report.assessment
    tables = {
        "scores": report.overview(held_out_only=True),
        "subgroups": subgroups,
        "confounds": report.shortcut_table(),
    }
    if isinstance(scores := assessment.headline, ClassificationScores):
        tables["classes"] = class_table(scores)
        tables["confusion_matrix"] = scores.confusion.add_prefix("Answered ").reset_index(names="True class")
    if assessment.screening:
        tables["screening"] = screening_table(assessment.screening[assessment.headline_part])
    if report.importances is not None and len(families := feature_group_shares(report.importances)) > 1:
        tables["families"] = families.rename(columns=lambda name: name.replace("_", " ").capitalize())
    both = {name: (table, table) for name, table in tables.items()}
    if errors := report.errors:
        both["subjects"] = errors.subjects, errors.subject_table(None)
        both["errors"] = errors.errors, errors.error_table()
    if len(report.effects):
        both["cues"] = report.effects, effects_table(report.effects)
    return both


def _figures(report: Report, subgroups: pd.DataFrame) -> dict[str, bytes]:
    assessment, scores = report.assessment, report.assessment.headline
    answers = plot_answers(scores, f"{report.title}: {PART_TITLES[assessment.headline_part].lower()}", "svg")
    if isinstance(scores, ClassificationScores):
        figures = {"confusion_matrix": answers} | (
            screening_plots(assessment, "svg") or {"roc": plot_roc(scores, "svg")}
        )
    else:
        figures = {"predicted_against_label": answers}
    if report.errors and len(report.errors.subjects):
        figures["subjects"] = report.errors.subject_plot("svg")
    if len(subgroups):
        figures["subgroups"] = subgroup_plot(subgroups, assessment, "svg")
    if report.importances is not None:
        figures["feature_influence"] = importance_plot(report.importances, "svg")
    if report.importances is not None and len(feature_group_shares(report.importances)) > 1:
        figures["families"] = family_plot(report.importances, "svg")
    if len(report.effects) and report.effects["effect"].notna().any():
        figures["cues"] = forest_plot(report.effects, "svg")
    return figures
