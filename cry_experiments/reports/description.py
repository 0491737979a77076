"""How reports name parts and word scores. Nothing here draws, so a command without plots needs no matplotlib."""

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import RegressionScores, Scores
from cry_experiments.evaluation.task import task_from_predictions
from feature_store.augmentation import CONDITIONS

PART_TITLES = {"test": "Test part", "cv": "Cross-validation", "validation": "Validation rows", "train": "Training rows"}


def format_p_value(p_value: float) -> str:
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def score_columns(scores: Scores, with_interval: bool = True) -> dict[str, object]:
    """Gives the scores that a report's tables have for each row."""
    title = task_from_predictions(scores.predictions).metric_title
    columns: dict[str, object] = {title: scores.score if with_interval else scores.score.value, "Chance": scores.chance}
    if isinstance(scores, RegressionScores):
        return columns | {
            "Mean error": scores.mae.value,
            "The training mean's": scores.baseline_mae,
            "Spearman": scores.spearman.value,
        }
    return columns | {
        "Accuracy": scores.brief_metrics()["accuracy"],
        "Majority class": scores.baseline_metrics()["majority_accuracy"],
    }


def stress_table(assessment: Assessment) -> pd.DataFrame:
    """Is empty if the run had no stress test."""
    metric = assessment.task.metric_title
    return pd.DataFrame(
        {
            "With": CONDITIONS[own.condition],
            "Clips": len(own.scores.predictions),
            metric: "{:.3f} ({:.2f} to {:.2f})".format(*own.scores.score),
            "No cry": f"{own.no_cry_share:.0%}",
            "Change": "{:+.3f} ({:+.2f} to {:+.2f})".format(*own.change),
        }
        for own in assessment.stress
    )
