"""Storing a verdict that has changed, so that the UI and a served model say what `judge` says."""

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
from cry_experiments.tracking.registry import update_cards, update_evaluated_cards
from cry_experiments.tracking.runs import DESCRIPTION_TAG, REPORT_FILE, Run, as_query
from cry_experiments.tracking.verdicts import BEATS_CHANCE, NO_SHORTCUTS, judge, judge_briefly
from feature_store.errors import InputError

# A stored description and a stored report are edited in place, because neither can be written anew: the user may have
# added to the description, and the report shows notes that its run keeps nowhere else. These patterns only
# find the place for the new verdict. Nothing is decided by the text that they match.
_VERDICT_LINE = re.compile(r"^Verdict: .*", re.MULTILINE)
_REPORT_HEADLINE = re.compile(r'<p class="result \w+">.*?</p>', re.DOTALL)


def judge_and_restate(run: PastRun) -> Assessment:
    """Return the assessment that `judge` gives a run, and store its verdict if that has changed."""
    assessment = judge(run)
    _restate(run, assessment)
    return assessment


def restate_other_runs(run_id: str) -> None:
    """Judge again the runs whose verdict a new run may have taken away, as a rival or by a shortcut that it found."""
    new = find_run(run_id)
    same_corpus = search_runs(new.client, None, as_query(RunTags(corpus=new.tags.corpus)))
    others = [run for run in same_corpus if run.id != new.id]
    known_findings = {None, NO_SHORTCUTS} | {run.tags.shortcuts for run in others}
    has_new_finding = new.tags.shortcuts not in known_findings

    for run in others:
        if run.tags.kind not in ("train", "evaluate") or not run.is_scored or run.tags.verdict not in BEATS_CHANCE:
            continue
        is_rival = run.experiment_id == new.experiment_id and run.tags.folds == new.tags.folds
        if has_new_finding or (is_rival and _may_be_luck(run)):
            _judge_again(run)


def _judge_again(run: PastRun) -> None:
    try:
        assessment = judge_briefly(run)
        _restate(run, assessment)
    except (InputError, MlflowException) as error:  # the new run is whole without it
        warn(f"The verdict of '{run.name}' couldn't be checked against this run. {error}")
        return
    if assessment.verdict != run.tags.verdict:
        warn(f"In the light of this run, '{run.name}' is now {assessment.meaning}.")


def _may_be_luck(run: PastRun) -> bool:
    """Return whether more rivals could take a run's verdict away. It goes by the metrics, so no file is fetched."""
    metric = run.score_name
    if f"test_{metric}" in run.metrics or math.isnan(run.score):
        return False
    if (
        run.tags.shortcuts is None or run.tags.unit is None or run.operating_point or "group" in run.params
    ):  # the rule below doesn't hold
        return True
    # Twice the interval's reach is about four standard errors, more than the best of a thousand runs gains.
    low = run.metrics[f"cv_{metric}_low"]
    return low - run.metrics[f"chance_{metric}"] <= run.score - low


def _restate(run: PastRun, assessment: Assessment) -> None:
    """Put a changed verdict in the run's model, its registered versions, its report, any search it won, and itself."""
    verdict = assessment.verdict
    if verdict == run.tags.verdict:
        return
    sentence = assessment.sentence(run.tags.model, run.corpus_title)

    if run.tags.model_id:
        with tempfile.TemporaryDirectory() as scratch:
            save_verdict(verdict, Path(scratch, PIPELINE_FOLDER))
            run.client.log_model_artifacts(run.tags.model_id, scratch)
        update_cards(run, judge(run))

    if run.is_evaluation:
        update_evaluated_cards(run)

    report = run.artifact(REPORT_FILE)
    if report:
        style = "good" if verdict == "above_chance" else "warning"
        headline = f'<p class="result {style}">{escape(sentence)}</p>'
        html = _REPORT_HEADLINE.sub(lambda _: headline, report.decode(), count=1)
        Run(run.client, run.id).log_files({REPORT_FILE: html})

    # The run's own tag goes last, so that the next command finishes what an interrupted one began.
    line = escape_markdown(f"Verdict: {verdict}. {sentence}")
    searches_won = run.find_in_experiment(RunTags(winner=run.id))
    for record in [*searches_won, run]:
        writer = Run(run.client, record.id)
        writer.set_tags({DESCRIPTION_TAG: _with_verdict_line(record.description, line)})
        writer.tag(RunTags(verdict=verdict))


def _with_verdict_line(description: str, line: str) -> str:
    """Return a description with a new line for the verdict. All else stays, as the user may have written it."""
    if _VERDICT_LINE.search(description):
        return _VERDICT_LINE.sub(lambda _: line, description, count=1)
    return f"{line}\n\n{description}".strip()
