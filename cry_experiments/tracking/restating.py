"""Writes a run's verdict wherever it is stored, so that the UI and a served model say what `judge` says."""

import math
import re
import tempfile
from html import escape
from pathlib import Path

from mlflow.exceptions import MlflowException

from cry_experiments.common.progress import warn
from cry_experiments.common.text import escape_markdown
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.pipeline.storage import save_verdict
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, find_run, search_runs
from cry_experiments.tracking.models import PIPELINE_FOLDER
from cry_experiments.tracking.names import as_query
from cry_experiments.tracking.registry import update_cards
from cry_experiments.tracking.runs import DESCRIPTION, Run
from cry_experiments.tracking.verdicts import NO_SHORTCUTS, judge, judge_briefly
from feature_store.errors import InputError

_VERDICT_LINE = re.compile(r"^Verdict: .*", re.MULTILINE)
_REPORTS_HEADLINE = re.compile(r'<p class="result \w+">.*?</p>', re.DOTALL)


def restate(run: PastRun, assessment: Assessment) -> None:
    """If the verdict has changed, puts it in the run, the search that it won, its model and its registered versions."""
    if assessment.verdict == run.tags.verdict:
        return
    sentence = assessment.sentence(run.tags.model, run.corpus_title)
    if run.tags.model_id:
        with tempfile.TemporaryDirectory() as scratch:
            save_verdict(assessment.verdict, Path(scratch, PIPELINE_FOLDER))
            run.client.log_model_artifacts(run.tags.model_id, scratch)
        update_cards(run, judge(run))
    if report := run.artifact("report.html"):
        style = "good" if assessment.verdict == "above_chance" else "warning"
        headline = f'<p class="result {style}">{escape(sentence)}</p>'
        Run(run.client, run.id).log_files(
            {"report.html": _REPORTS_HEADLINE.sub(lambda _: headline, report.decode(), 1)}
        )
    # The run's own tag goes last, so that the next command finishes what an interrupted one began.
    for described in (*run.find_in_experiment(RunTags(winner=run.id)), run):
        line = escape_markdown(f"Verdict: {assessment.verdict}. {sentence}")
        written = Run(run.client, described.id)
        written.set_tags({DESCRIPTION: _with_verdict_line(described.description, line)})
        written.tag(RunTags(verdict=assessment.verdict))


def judge_and_restate(run: PastRun) -> Assessment:
    restate(run, assessment := judge(run))
    return assessment


def restate_other_runs(run_id: str) -> None:
    """Judges again the runs whose verdict a new run may have taken away, as a rival or by a shortcut that it found."""
    new = find_run(run_id)
    of_the_corpus = [
        run for run in search_runs(new.client, None, as_query(RunTags(corpus=new.tags.corpus))) if run.id != new.id
    ]
    is_news = new.tags.shortcuts not in (None, NO_SHORTCUTS, *(run.tags.shortcuts for run in of_the_corpus))
    for run in of_the_corpus:
        if run.tags.kind not in ("train", "evaluate") or not run.is_scored:
            continue
        is_a_rival = (run.experiment_id, run.tags.folds) == (new.experiment_id, new.tags.folds)
        if run.tags.verdict in ("above_chance", "confounded") and (is_news or (is_a_rival and _may_be_luck(run))):
            try:
                restate(run, assessment := judge_briefly(run))
            except (InputError, MlflowException) as error:  # the new run is whole without it
                warn(f"The verdict of '{run.name}' couldn't be checked against this run. {error}")
                continue
            if assessment.verdict != run.tags.verdict:
                warn(f"In the light of this run, '{run.name}' is now {assessment.meaning}.")


def _may_be_luck(run: PastRun) -> bool:
    """Whether more rivals could take its verdict away. It goes by the logged metrics, so that no file is fetched."""
    metric = run.tags.metric
    if f"test_{metric}" in run.metrics or math.isnan(run.score):
        return False
    if run.tags.shortcuts is None or run.operating_point or "group" in run.params:  # the rule below doesn't hold
        return True
    # Twice the interval's reach is about four standard errors, more than the best of a thousand runs gains.
    low = run.metrics[f"cv_{metric}_low"]
    return low - run.metrics[f"chance_{metric}"] <= run.score - low


def _with_verdict_line(description: str, line: str) -> str:
    """Leaves all else as it is, as the user may have written it."""
    replaced, found = _VERDICT_LINE.subn(lambda _: line, description, 1)
    return replaced if found else f"{line}\n\n{description}".strip()
