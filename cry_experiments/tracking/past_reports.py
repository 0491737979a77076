"""Reads back all that a later report needs of a scored run."""

import io
from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import casefold
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.task import Classification
from cry_experiments.reports.run import Report
from cry_experiments.tracking.history import PastRun, find_run
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.results import CUES, INFLUENCE
from feature_store.errors import InputError


def find_scored_run(run_id: str) -> PastRun:
    """Gives a run of `train` or `evaluate`. For a sweep, that is its winner."""
    run = find_run(run_id)
    run = find_run(run.tags.winner) if run.tags.winner else run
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
    """The scores are computed from the run's predictions. The arguments take the place of its own."""
    assessment = judge_and_restate(run)
    if not run.logged_correction and len(run.runs_on_same_folds()) < 2:  # there is nothing to correct for
        assessment = replace(assessment, correction=None)
    assessment = _screening(run, assessment, positive, prevalence)
    influence = _table(run, INFLUENCE)
    return Report(
        f"the stored {run.tags.model}" if run.is_evaluation else run.tags.model,
        run.corpus_title,
        assessment,
        assessment.notes() + _changes(run, assessment),
        config="",
        importances=influence.set_index("feature")["share"] if len(influence) else None,
        effects=_table(run, CUES),
    )


def _screening(run: PastRun, assessment: Assessment, positive: str | None, prevalence: float | None) -> Assessment:
    task, table = assessment.task, assessment.predictions
    if isinstance(task, Classification) and "threshold" in table:
        task = replace(task, threshold=float(table["threshold"].mean()))
    logged = task.recorded.get("positive") or run.params.get("positive", "")
    if chosen := task.with_positive_class(positive or logged, prevalence).recorded.get("positive"):
        prevalence = prevalence or (assessment.prevalence if casefold(chosen) == casefold(logged) else None)
        return replace(assessment, predictions=table.assign(positive=chosen), prevalence=prevalence)
    return assessment


def _changes(run: PastRun, assessment: Assessment) -> list[str]:
    """Says so if the release that logged the run had other intervals."""
    name = f"{assessment.headline_part}_{run.tags.metric}"
    low, high = run.metrics[f"{name}_low"], run.metrics[f"{name}_high"]
    if abs(low - assessment.headline.score.low) < 1e-6:
        return []
    return [f"Intervals are by this release's method. The run logged {low:.3f} to {high:.3f}."]


def _table(run: PastRun, name: str) -> pd.DataFrame:
    if not (content := run.artifact(name)):
        return pd.DataFrame()
    texts = dict.fromkeys(("feature", "name", "class"), "str")
    return pd.read_csv(io.BytesIO(content), dtype=texts, keep_default_na=False, na_values=[""])
