"""The one way to judge a run among the others, and the one way to choose among runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cry_experiments.data.groups import subject_key
from cry_experiments.data.metadata import AUDIO_CONFOUND_PREFIX
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import RECORDING_CONDITIONS, Shortcut
from cry_experiments.evaluation.correction import Correction, compute_correction
from cry_experiments.evaluation.intervals import SubjectCounts
from cry_experiments.evaluation.predictions import SHORTCUT_PREFIX
from cry_experiments.evaluation.verdict import Verdict
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, find_run, search_runs
from cry_experiments.tracking.names import as_query, tag_name
from feature_store.runtime.files import short_digest

NO_SHORTCUTS = "none"
_counts_of_rivals: dict[str, SubjectCounts] = {}


def judge(run: PastRun, assessment: Assessment | None = None) -> Assessment:
    """Gives a run's assessment in the light of the other runs. Its verdict is the run's verdict everywhere.

    The shortcuts that any run has found in the same recordings count against it. Its score is corrected for the
    runs and trials that it beats on the same folds. An `assessment` stands in for predictions that aren't logged yet.
    """
    assessment = _with_known_shortcuts(run, assessment or run.assessment_alone)
    return replace(assessment, correction=_correction(run, assessment)) if "cv" in assessment.parts else assessment


def judge_briefly(run: PastRun, assessment: Assessment | None = None) -> Assessment:
    """Gives the verdict of `judge`, but mentions the correction for the other runs only where it decides that."""
    assessment = _with_known_shortcuts(run, assessment or run.assessment_alone)
    if assessment.headline_part != "cv" or assessment.verdict not in ("above_chance", "confounded"):
        return assessment
    scores = assessment.verdict_parts["cv"]
    # No winner owes more to luck than Bonferroni's interval reaches, so a clear score needs no rival to be read.
    most_luck = scores.score.value - scores.counts.interval(comparisons=len(run.runs_on_same_folds()) + 1).low
    if not assessment.correction and scores.score.low - most_luck > scores.chance:
        return assessment
    corrected = replace(assessment, correction=_correction(run, assessment))
    return assessment if corrected.verdict == assessment.verdict else corrected


def current_verdict(run: PastRun) -> Verdict:
    """Gives the stored verdict, which `restating` keeps as `judge` has it. An earlier release's run is judged now."""
    return run.tags.verdict if run.tags.verdict and run.tags.shortcuts else judge_briefly(run).verdict


def rank_runs(runs: Sequence[PastRun]) -> list[PastRun]:
    """Ranks by the folds alone. Of equals the oldest comes first, so that a choice once made stands."""
    return sorted(runs, key=lambda run: (-run.score, run.started))


def choose(runs: Sequence[PastRun]) -> PastRun:
    """Gives the best of comparable runs that can be a champion, or else the best. No test part has a say."""
    return min(rank_runs(runs), key=lambda run: (has_lost_its_search(run), run.tags.not_stored is not None))


def has_lost_its_search(run: PastRun) -> bool:
    """Whether it is a candidate of `cry auto`, which has made another run its winner."""
    return run.tags.search is not None and find_run(run.tags.search).tags.winner not in (None, run.id)


def shortcuts_fingerprint(assessment: Assessment) -> str:
    """Stands for what a run has learnt about its recordings, so that a repeated finding is read only once."""
    if assessment.split != "subject" or assessment.doubt:  # a shortcut may only recognise the infants
        return NO_SHORTCUTS
    found = [(shortcut.name, round(shortcut.scores.score.value, 6)) for shortcut in _findings(assessment)]
    return short_digest(sorted(found)) if found else NO_SHORTCUTS


def _findings(assessment: Assessment) -> list[Shortcut]:
    return [shortcut for part in assessment.held_out for shortcut in assessment.checks[part].findings]


def _correction(run: PastRun, assessment: Assessment) -> Correction:
    counts = assessment.verdict_parts["cv"].counts
    rivals = [rival for rival in run.runs_on_same_folds() if rival.id != run.id]
    among_all = compute_correction(counts, list(map(_counts, rivals)))
    if (
        run.tags.search and not run.tags.sweep and assessment.correction
    ):  # the optimism that a search has logged allows for its own runs
        outside = [rival for rival in rivals if rival.tags.search != run.tags.search]
        among_all = replace(among_all, optimism=compute_correction(counts, list(map(_counts, outside))).optimism)
    return among_all.at_least(assessment.correction or Correction())


def _counts(rival: PastRun) -> SubjectCounts:
    if rival.id not in _counts_of_rivals:
        _counts_of_rivals[rival.id] = Assessment(rival.predictions, rival.tags.split).verdict_parts["cv"].counts
    return _counts_of_rivals[rival.id]


def _findings_of_others(run: PastRun) -> list[PastRun]:
    """Gives a run for each other finding of shortcuts in the same corpus, from any experiment."""
    corpus = as_query(RunTags(corpus=run.tags.corpus))
    telling = search_runs(run.client, None, f"{corpus} and tags.`{tag_name('shortcuts')}` != '{NO_SHORTCUTS}'")
    confounded = search_runs(run.client, None, f"{corpus} and {as_query(RunTags(verdict='confounded'))}")
    others = [other for other in (*telling, *confounded) if other.is_scored and not other.tags.winner]
    if group := run.params.get("group"):  # holding out whole sites is the remedy for what the others found
        others = [other for other in others if other.params.get("group") == group]
    by_finding = {other.tags.shortcuts or other.id: other for other in others}
    known = (NO_SHORTCUTS, run.tags.shortcuts, run.id)
    return [other for finding, other in by_finding.items() if finding not in known]


def _with_known_shortcuts(run: PastRun, assessment: Assessment) -> Assessment:
    """Adds what other runs found in the same recordings, wherever it tells more than the run's own shortcuts."""
    predictions, found_by = assessment.predictions, {}
    best = {shortcut.name: shortcut.scores.score.value for shortcut in assessment.shortcuts}
    for other in _findings_of_others(run) if assessment.held_out else []:
        for shortcut in _findings(other.assessment_alone):
            is_a_condition = shortcut.name in RECORDING_CONDITIONS
            if is_a_condition and assessment.matched:  # its own test says more of this model than another's does
                continue
            name = AUDIO_CONFOUND_PREFIX + shortcut.name if is_a_condition else shortcut.name
            if shortcut.scores.score.value > best.get(name, -math.inf):
                answers = _for_the_same_clips(other.predictions, SHORTCUT_PREFIX + shortcut.name, predictions)
                predictions = predictions.assign(
                    **{SHORTCUT_PREFIX + name: answers.fillna(_own_answers(predictions, name))}
                )
                best[name], found_by[name] = shortcut.scores.score.value, other.name
    return replace(assessment, predictions=predictions, found_by=found_by) if found_by else assessment


def _own_answers(predictions: pd.DataFrame, name: str) -> pd.Series:
    """For clips that the other run didn't score. Without any answers of its own, the shortcut can only guess."""
    guess = predictions["baseline"] if "baseline" in predictions else predictions["label"].min()
    return pd.Series(predictions.get(SHORTCUT_PREFIX + name, guess), predictions.index)


def _for_the_same_clips(source: pd.DataFrame, column: str, target: pd.DataFrame) -> pd.Series:
    """Gives the source's column at the target's held-out rows. Files may have been moved or renamed in between."""
    source, held_out = (table[table["part"].isin(["cv", "test"])] for table in (source, target))
    if held_out["clip"].isin(source["clip"]).any() and source["clip"].is_unique:
        return held_out["clip"].map(source.set_index("clip")[column]).reindex(target.index)
    answers = source[column].set_axis(_places(source)).reindex(_places(held_out))
    return answers.set_axis(held_out.index).reindex(target.index)


def _places(predictions: pd.DataFrame) -> pd.MultiIndex:
    """A subject's clips of one label are always in the order of their audio."""
    keys = [predictions["subject"].map(subject_key), predictions["label"]]
    return pd.MultiIndex.from_arrays([*keys, predictions.groupby(keys).cumcount()])
