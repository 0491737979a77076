"""Rebuilding the report of an earlier run from what it logged."""

import io
from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import casefold
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.task import Classification
from cry_experiments.reports.run import Report
from cry_experiments.tracking.history import PastRun, find_run_or_winner
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.results import CUES_FILE, INFLUENCE_FILE
from feature_store.errors import InputError


def find_scored_run(run_id: str) -> PastRun:
    """Return a finished and scored run of `train` or `evaluate`, or the winner of a search. Refuse any other."""
    run = find_run_or_winner(run_id)
    if run.status != "FINISHED":
        raise InputError(f"Run {run.id} is {run.status}, and only a finished run has scores.")
    if run.tags.kind not in ("train", "evaluate"):
        sweep = f" Its sweep is run {run.tags.sweep}." if run.tags.sweep else ""
        raise InputError(
            f"Run {run.id} is of the kind '{run.tags.kind}'. "
            f"Give a run of `cry train`, `cry sweep` or `cry evaluate`.{sweep}"
        )
    if not run.assessment_alone.held_out:
        raise InputError(f"Run {run.id} was trained further on subjects that it knew, so it has no score to report.")
    return run


def rebuild_report(run: PastRun, positive: str | None = None, prevalence: float | None = None) -> Report:
    """Return a run's report, with scores computed from its predictions.

    `positive` and `prevalence` take the place of the run's own.
    """
    assessment = judge_and_restate(run)
    if not run.logged_correction and len(run.runs_on_same_folds()) < 2:  # there is nothing to correct for
        assessment = replace(assessment, correction=None)
    assessment = _with_screening(run, assessment, positive, prevalence)
    influence = _read_table(run, INFLUENCE_FILE)
    return Report(
        f"the stored {run.tags.model}" if run.is_evaluation else run.tags.model,
        run.corpus_title,
        assessment,
        assessment.notes() + _describe_changed_interval(run, assessment),
        config="",
        importances=influence.set_index("feature")["share"] if len(influence) else None,
        effects=_read_table(run, CUES_FILE),
    )


def _with_screening(run: PastRun, assessment: Assessment, positive: str | None, prevalence: float | None) -> Assessment:
    """Return the assessment for the positive class asked for, or else for the run's own, if it has one."""
    task = assessment.task
    predictions = assessment.predictions
    if isinstance(task, Classification) and "threshold" in predictions:
        task = replace(task, threshold=float(predictions["threshold"].mean()))

    logged_class = task.recorded.get("positive") or run.params.get("positive", "")
    chosen_class = task.with_positive_class(positive or logged_class, prevalence).recorded.get("positive")
    if not chosen_class:
        return assessment
    logged_prevalence = assessment.prevalence if casefold(chosen_class) == casefold(logged_class) else None
    predictions = predictions.assign(positive=chosen_class)
    return replace(assessment, predictions=predictions, prevalence=prevalence or logged_prevalence)


def _describe_changed_interval(run: PastRun, assessment: Assessment) -> list[str]:
    """Return a note if the release that logged the run computed other intervals."""
    name = f"{assessment.headline_part}_{run.tags.metric}"
    low = run.metrics[f"{name}_low"]
    high = run.metrics[f"{name}_high"]
    if abs(low - assessment.headline.score.low) < 1e-6:
        return []
    return [f"Intervals are by this release's method. The run logged {low:.3f} to {high:.3f}."]


def _read_table(run: PastRun, name: str) -> pd.DataFrame:
    content = run.artifact(name)
    if not content:
        return pd.DataFrame()
    text_columns = {"feature": "str", "name": "str", "class": "str"}
    return pd.read_csv(io.BytesIO(content), dtype=text_columns, keep_default_na=False, na_values=[""])
