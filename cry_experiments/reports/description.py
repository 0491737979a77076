"""The tables in which every kind of report shows an `Assessment`: its scores, classes, shortcuts and stress test.

Which metrics they hold is up to `Scores.reported`. Nothing here draws, so a command without plots needs no matplotlib.
"""

from collections.abc import Sequence

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import ConfoundCheck
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.evaluation.subjects import name_score
from feature_store.augmentation import CONDITIONS

PART_TITLES = {"test": "Test part", "cv": "Cross-validation", "validation": "Validation rows", "train": "Training rows"}


def score_columns(scores: Scores, with_interval: bool = True) -> dict[str, object]:
    """Return a table's row: each reported metric and then its baseline. Only the first may keep its interval."""
    columns: dict[str, object] = {}
    for metric in scores.reported:
        columns[metric.title] = metric.value.value if isinstance(metric.value, Estimate) else metric.value
        if metric.baseline:
            columns[metric.baseline.title] = metric.baseline.value
    if with_interval:
        columns[scores.reported[0].title] = scores.score
    return columns


def format_score(name: str, score: Estimate | float) -> str:
    """Return a score for the UI's table of runs, such as '0.612 (0.55 to 0.67) cv_uar'."""
    number = score.brief("z.3f", "z.2f") if isinstance(score, Estimate) else f"{score:z.3f}"
    return f"{number} {name}"


def format_range(name: str, scores: Sequence[float]) -> str:
    """Return the same for a run that has several scores and no headline."""
    return f"{min(scores):z.3f} to {max(scores):z.3f} {name}"


def format_headline(assessment: Assessment) -> str | None:
    """Return the test part's score for the UI's table or else that of the folds, corrected if the run was chosen."""
    part = assessment.headline_part
    if part == "train":
        return None
    if part == "cv" and assessment.corrected:
        return format_score(f"corrected_{assessment.score_name}", assessment.corrected)
    name = name_score(assessment.headline.reported[0].name, assessment.unit)
    return format_score(f"{part}_{name}", assessment.headline.score)


def score_table(assessment: Assessment, held_out_only: bool = False) -> pd.DataFrame:
    """Return a row for each part, then for each pooling of its answers, then for each matched test."""
    parts = assessment.held_out if held_out_only else assessment.parts
    suffix = ", by subject" if assessment.unit == "subject" else ""
    entries = [(part, suffix, scores) for part, scores in parts.items()]
    entries += [(part, f", by {level}", scores) for (part, level), scores in assessment.pooled.items()]
    for part in parts:
        if matched := assessment.matched_in(part):
            entries.append((part, f"{suffix}, under matched conditions", matched))

    rows = []
    for part, qualifier, scores in entries:
        sizes = {"Rows": len(scores.predictions), "Subjects": scores.subjects or "unknown"}
        columns = score_columns(scores, with_interval=part in assessment.held_out)
        rows.append({"Part": PART_TITLES[part] + qualifier, **sizes, **columns})
    return pd.DataFrame(rows)


def shortcut_table(assessment: Assessment) -> pd.DataFrame:
    """Return a row for each shortcut of the headline part, and then for each of its matched test."""
    named = [(shortcut.name, shortcut) for shortcut in assessment.shortcuts]
    if assessment.matched:
        after_matching = ConfoundCheck(assessment.matched).shortcuts
        named += [(f"{shortcut.name}, after matching", shortcut) for shortcut in after_matching]
    rows = [(name, shortcut.scores.score, shortcut.margin) for name, shortcut in named]
    return pd.DataFrame(rows, columns=["From", assessment.score_title, "The model's margin"])


def class_table(scores: ClassificationScores) -> pd.DataFrame:
    """Return a row of scores for each class. Its recall and its AUC have intervals."""
    table = scores.per_class.assign(
        recall=pd.Series({name: scores.recall(name) for name in scores.classes}),
        auc=pd.Series({name: scores.auc([name]) for name in scores.classes}),
    )
    if len(scores.classes) == 1:
        table = table[["clips", "subjects", "recall"]]
    return table.reset_index(names="class").rename(columns=str.capitalize).rename(columns={"Auc": "AUC"})


def stress_table(assessment: Assessment) -> pd.DataFrame:
    """Return a row for each condition of the stress test. The table is empty if the run had none."""
    rows = [
        {
            "With": CONDITIONS[stressed.condition],
            "Clips": len(stressed.scores.predictions),
            assessment.headline.reported[0].title: stressed.scores.score.brief(),
            "No cry": f"{stressed.no_cry_share:.0%}",
            "Change": stressed.change.brief("+.3f", "+.2f"),
        }
        for stressed in assessment.stress
    ]
    return pd.DataFrame(rows)


def added_value_table(assessment: Assessment) -> pd.DataFrame:
    """Return the scores of the covariates, the sound and both, and the gain. It is empty without covariates."""
    added = assessment.added_value
    if added is None:
        return pd.DataFrame()
    titles = [f"Only {added.names}", "Only the sound", "Both", "Added by the sound"]
    return pd.DataFrame({"From": titles, added.metric_title + assessment.unit_suffix: list(added.estimates.values())})


def format_p_value(p_value: float) -> str:
    """Return 'p = 0.012', or 'p < 0.001'."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"
