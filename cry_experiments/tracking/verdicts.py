"""The one way to judge a run among the others, and the one way to choose among runs.

A run's rivals are the runs and trials of its experiment that were scored on the same folds. A finding is a shortcut
that tells the label.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import UNIT, Unit
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import RECORDING_CONDITIONS, Shortcut
from cry_experiments.evaluation.correction import Correction, compute_correction
from cry_experiments.evaluation.intervals import SubjectCounts
from cry_experiments.evaluation.predictions import SHORTCUT_PREFIX, part_of
from cry_experiments.evaluation.scores import Verdict
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, find_run, search_runs
from cry_experiments.tracking.runs import as_query, tag_name
from feature_store.runtime.files import short_digest

NO_SHORTCUTS = "none"
BEATS_CHANCE = ("above_chance", "confounded")
"""The verdicts that another run can take away."""

_counts_by_run_id: dict[tuple[str, Unit], SubjectCounts] = {}
"""A cache, so that each rival's predictions are fetched only once."""


def judge(run: PastRun, assessment: Assessment | None = None) -> Assessment:
    """Return a run's assessment in the light of the other runs. Its verdict is the run's verdict everywhere.

    The shortcuts that any run has found in the same recordings count against it. Its score is corrected for the
    runs and trials that it beats on the same folds. An `assessment` stands in for predictions that aren't logged yet.
    """
    assessment = _with_known_shortcuts(run, assessment or run.assessment_alone)
    if "cv" not in assessment.parts:
        return assessment
    return replace(assessment, correction=_correct_for_rivals(run, assessment))


def judge_briefly(run: PastRun, assessment: Assessment | None = None) -> Assessment:
    """Return an assessment with the verdict of `judge`. It is corrected for rivals only if that decides the verdict."""
    assessment = _with_known_shortcuts(run, assessment or run.assessment_alone)
    if assessment.headline_part != "cv" or assessment.verdict not in BEATS_CHANCE:
        return assessment

    # No winner owes more to luck than Bonferroni's interval reaches, so a clear score needs no rival to be read.
    scores = assessment.verdict_parts["cv"]
    bonferroni = scores.counts.interval(comparisons=len(run.runs_on_same_folds()) + 1)
    max_luck = scores.score.value - bonferroni.low
    if not assessment.correction and scores.score.low - max_luck > scores.chance:
        return assessment

    corrected = replace(assessment, correction=_correct_for_rivals(run, assessment))
    return assessment if corrected.verdict == assessment.verdict else corrected


def current_verdict(run: PastRun) -> Verdict:
    """Return the stored verdict, which `restating` keeps as `judge` has it. An earlier release's run is judged now."""
    if run.tags.verdict and (run.tags.shortcuts or run.tags.forgotten):
        return run.tags.verdict
    return judge_briefly(run).verdict


def rank_runs(runs: Sequence[PastRun]) -> list[PastRun]:
    """Sort runs by their cross-validated score, best first. Of equals the oldest leads, so that a choice stands."""
    return sorted(runs, key=lambda run: (-run.score, run.started))


def choose(runs: Sequence[PastRun]) -> PastRun:
    """Return the best of comparable runs that can be a champion, or else the best. No test part has a say."""

    def obstacles(run: PastRun) -> tuple[bool, bool]:
        return has_lost_its_search(run), run.tags.not_stored is not None

    return min(rank_runs(runs), key=obstacles)


def has_lost_its_search(run: PastRun) -> bool:
    """Return whether a run is a candidate of a `cry auto` that has made another run its winner."""
    if run.tags.search is None:
        return False
    return find_run(run.tags.search).tags.winner not in (None, run.id)


def shortcuts_fingerprint(assessment: Assessment) -> str:
    """Return a fingerprint of a run's findings, so that findings which many runs repeat are read only once."""
    if assessment.split != "subject" or assessment.doubt:  # a shortcut may only recognise the infants
        return NO_SHORTCUTS
    findings = [(shortcut.name, round(shortcut.scores.score.value, 6)) for shortcut in _list_findings(assessment)]
    return short_digest(sorted(findings)) if findings else NO_SHORTCUTS


def _correct_for_rivals(run: PastRun, assessment: Assessment) -> Correction:
    counts = assessment.verdict_parts["cv"].counts
    rivals = [rival for rival in run.runs_on_same_folds() if rival.id != run.id]
    correction = compute_correction(counts, [_read_counts(rival, assessment.unit) for rival in rivals])
    if run.tags.search and not run.tags.sweep and assessment.correction:
        # The optimism that a search has logged already allows for its own runs.
        outside = [rival for rival in rivals if rival.tags.search != run.tags.search]
        outside_counts = [_read_counts(rival, assessment.unit) for rival in outside]
        correction = replace(correction, optimism=compute_correction(counts, outside_counts).optimism)
    return correction.at_least(assessment.correction or Correction())


def _read_counts(run: PastRun, unit: Unit) -> SubjectCounts:
    """Return a rival's counts in the judged run's unit. A trial of an earlier release's study may have another."""
    if (run.id, unit) not in _counts_by_run_id:
        predictions = part_of(run.predictions, "cv").assign(**{UNIT: unit})
        _counts_by_run_id[run.id, unit] = Assessment(predictions, run.tags.split).verdict_parts["cv"].counts
    return _counts_by_run_id[run.id, unit]


def _with_known_shortcuts(run: PastRun, assessment: Assessment) -> Assessment:
    """Add what other runs found in the same recordings, wherever it tells more than the run's own shortcuts."""
    if not assessment.held_out:
        return assessment
    predictions = assessment.predictions
    best_scores = {shortcut.name: shortcut.scores.score.value for shortcut in assessment.shortcuts}
    found_by = {}
    for other in _find_runs_with_other_findings(run):
        for shortcut in _list_findings(other.assessment_alone):
            name = shortcut.name
            if name in RECORDING_CONDITIONS:
                if assessment.matched:  # its own matched test says more of this model than another run's does
                    continue
                name = AUDIO_CONFOUND_PREFIX + name

            score = shortcut.scores.score.value
            if score > best_scores.get(name, -math.inf):
                answers = _align_column(other.predictions, SHORTCUT_PREFIX + shortcut.name, predictions)
                answers = answers.fillna(_fallback_answers(predictions, name))
                predictions = predictions.assign(**{SHORTCUT_PREFIX + name: answers})
                best_scores[name] = score
                found_by[name] = other.name
    return replace(assessment, predictions=predictions, found_by=found_by) if found_by else assessment


def _list_findings(assessment: Assessment) -> list[Shortcut]:
    return [shortcut for part in assessment.held_out for shortcut in assessment.checks[part].findings]


def _find_runs_with_other_findings(run: PastRun) -> list[PastRun]:
    """Return one run for each other set of findings in the same corpus, from any experiment."""
    same_corpus = as_query(RunTags(corpus=run.tags.corpus))
    has_findings = f"tags.`{tag_name('shortcuts')}` != '{NO_SHORTCUTS}'"
    is_confounded = as_query(RunTags(verdict="confounded"))
    others = [
        *search_runs(run.client, None, f"{same_corpus} and {has_findings}"),
        *search_runs(run.client, None, f"{same_corpus} and {is_confounded}"),
    ]
    others = [other for other in others if other.is_scored and not other.tags.winner]
    group = run.params.get("group")
    if group:  # holding out whole sites is the remedy for what the others found
        others = [other for other in others if other.params.get("group") == group]

    by_findings = {other.tags.shortcuts or other.id: other for other in others}
    known = (NO_SHORTCUTS, run.tags.shortcuts, run.id)
    return [other for findings, other in by_findings.items() if findings not in known]


def _fallback_answers(predictions: pd.DataFrame, name: str) -> pd.Series:
    """Return a shortcut's answers for the clips that the other run didn't score: this run's own, or else a guess."""
    guess = predictions["baseline"] if "baseline" in predictions else predictions["label"].min()
    return pd.Series(predictions.get(SHORTCUT_PREFIX + name, guess), predictions.index)


def _align_column(source: pd.DataFrame, column: str, target: pd.DataFrame) -> pd.Series:
    """Return a column of the source's predictions at the target's held-out rows."""
    source = source[source["part"].isin(["cv", "test"])]
    held_out = target[target["part"].isin(["cv", "test"])]
    if held_out["clip"].isin(source["clip"]).any() and source["clip"].is_unique:
        return held_out["clip"].map(source.set_index("clip")[column]).reindex(target.index)

    # Files may have been moved or renamed between the two runs.
    answers = source[column].set_axis(_index_without_names(source)).reindex(_index_without_names(held_out))
    return answers.set_axis(held_out.index).reindex(target.index)


def _index_without_names(predictions: pd.DataFrame) -> pd.MultiIndex:
    """Index clips by subject, label and position. A subject's clips of one label always follow their audio's order."""
    keys = [predictions["subject"].map(subject_key), predictions["label"]]
    return pd.MultiIndex.from_arrays([*keys, predictions.groupby(keys).cumcount()])
