"""Reads back all that a later report needs of a scored run."""

import io
import json
from dataclasses import replace
from typing import Any

import pandas as pd
import yaml

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.task import Classification
from cry_experiments.reports.run import Report
from cry_experiments.reports.run_record import RunRecord, Tuning
from cry_experiments.text import folded
from cry_experiments.tracking.history import PastRun, past_run, search
from cry_experiments.tracking.results import CUES, INFLUENCE, VERSIONS
from cry_experiments.tracking.runs import SWEEP_TAG
from feature_store.errors import InputError


def scored_run(run_id: str) -> PastRun:
    """Gives a run of `train` or `evaluate`. For a sweep, that is its winner."""
    run = past_run(run_id)
    run = past_run(run.tags["cry.winner"]) if "cry.winner" in run.tags else run
    if run.status != "FINISHED":
        raise InputError(f"Run {run.id} is {run.status}, and only a finished run has scores.")
    if (kind := run.tags.get("cry.kind", "unknown")) not in ("train", "evaluate"):
        sweep = f" Its sweep is run {run.tags[SWEEP_TAG]}." if SWEEP_TAG in run.tags else ""
        raise InputError(
            f"Run {run.id} is of the kind '{kind}'. Give a run of `cry train`, `cry sweep` or `cry evaluate`.{sweep}"
        )
    if not run.assessment().held_out:
        raise InputError(f"Run {run.id} was trained further on subjects that it knew, so it has no score to report.")
    return run


def record_of(run: PastRun, positive: str | None, prevalence: float | None) -> RunRecord:
    """The scores are computed from the run's predictions. The arguments take the place of its own."""
    config = run.artifact("config.yaml")
    logged = yaml.safe_load(config) if config else run.params
    options: dict[str, Any] = {name: value for name, value in logged.items() if value not in (None, "None", "")}
    for name, value in options.get("settings", {}).items():
        if value == "auto" and name != "C":  # the methods give the rule for C
            options["settings"][name] = run.params.get(f"resolved/{name}", value)
    assessment = _screening(run, positive, prevalence)
    model = "the stored " * (run.tags["cry.kind"] == "evaluate") + run.tags["cry.model"]
    influence = _table(run, INFLUENCE)
    report = Report(
        model,
        run.corpus_title,
        assessment,
        assessment.notes() + _changes(run, assessment),
        config="",
        importances=influence.set_index("feature")["share"] if len(influence) else None,
        effects=_table(run, CUES),
    )
    versions = json.loads(run.artifact(VERSIONS) or "{}")
    left_out = len(_table(run, "skipped.csv"))
    return RunRecord(run.id, report, options, run.tags, run.metrics, versions, left_out, _tuning(run))


def _screening(run: PastRun, positive: str | None, prevalence: float | None) -> Assessment:
    assessment = run.assessment(run.logged_correction)
    task, table = assessment.task, assessment.predictions
    if isinstance(task, Classification) and "threshold" in table:
        task = replace(task, threshold=float(table["threshold"].mean()))
    own = task.recorded.get("positive") or run.params.get("positive", "")
    if chosen := task.screening_for(positive or own, prevalence).recorded.get("positive"):
        prevalence = prevalence or (assessment.prevalence if folded(chosen) == folded(own) else None)
        return replace(assessment, predictions=table.assign(positive=chosen), prevalence=prevalence)
    return assessment


def _changes(run: PastRun, assessment: Assessment) -> list[str]:
    """Says so if the release that logged the run had other intervals."""
    name = f"{assessment.headline_part}_{run.metric}"
    low, high, verdict = run.metrics[f"{name}_low"], run.metrics[f"{name}_high"], run.tags["cry.verdict"]
    if abs(low - assessment.headline.score.low) < 1e-6 and verdict == assessment.verdict:
        return []
    return [
        f"Intervals and verdict are by this release's method. The run logged {low:.3f} to {high:.3f}, and {verdict}."
    ]


def _table(run: PastRun, name: str) -> pd.DataFrame:
    if not (content := run.artifact(name)):
        return pd.DataFrame()
    texts = dict.fromkeys(("feature", "name", "class"), "str")
    return pd.read_csv(io.BytesIO(content), dtype=texts, keep_default_na=False, na_values=[""])


def _tuning(run: PastRun) -> Tuning | None:
    if SWEEP_TAG not in run.tags:
        return None
    query = f"tags.`{SWEEP_TAG}` = '{run.tags[SWEEP_TAG]}' and tags.`cry.kind` = 'trial'"
    trials = [own for own in search(run.client, run.experiment_id, query) if own.started <= run.started]
    params = pd.DataFrame([own.params for own in trials])
    return Tuning(len(trials), [name for name in params if "/" not in name and params[name].nunique() > 1])
