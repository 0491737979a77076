"""The one way to judge a run among the others, and the one way to choose among runs."""

import math
from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from cry_experiments.config import listed
from cry_experiments.data.groups import subject_key
from cry_experiments.evaluation.assessment import Assessment, Verdict
from cry_experiments.evaluation.confounds import is_vouched_for
from cry_experiments.evaluation.correction import Correction, correction_of
from cry_experiments.evaluation.intervals import SubjectCounts
from cry_experiments.evaluation.predictions import SHORTCUT
from cry_experiments.reports.run_record import RunTags
from cry_experiments.tracking.history import PastRun, past_run, search
from cry_experiments.tracking.tags import as_query, tag_name
from feature_store.runtime.files import fingerprint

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
    scores = assessment.judged["cv"]
    if not assessment.correction and _is_beyond_luck(scores.score.value, scores.score.low, scores.chance):
        return assessment
    corrected = replace(assessment, correction=_correction(run, assessment))
    return assessment if corrected.verdict == assessment.verdict else corrected


def current_verdict(run: PastRun) -> Verdict:
    """Gives the verdict of `judge`, without reading any predictions where nothing can have changed it."""
    settled = run.tags.verdict == "above_chance" and not may_be_luck(run) and not _findings_of_others(run)
    return "above_chance" if settled else judge_briefly(run).verdict


def may_be_luck(run: PastRun) -> bool:
    """Whether more runs on its folds could take its verdict away, going by its logged metrics."""
    metric = run.tags.metric
    if run.tags.shortcuts is None or run.operating_point:  # those metrics are not what its verdict goes by
        return True
    if f"test_{metric}" in run.metrics or math.isnan(run.score):
        return False
    return not _is_beyond_luck(run.score, run.metrics[f"cv_{metric}_low"], run.metrics[f"chance_{metric}"])


def best_first(runs: Sequence[PastRun]) -> list[PastRun]:
    """Ranks by the folds alone. Of equals the oldest comes first, so that a choice once made stands."""
    return sorted(runs, key=lambda run: (-run.score, run.started))


def choose(runs: Sequence[PastRun]) -> PastRun:
    """Gives the best of comparable runs that can be a champion, or else the best. No test part has a say."""
    return min(best_first(runs), key=lambda run: (has_lost_its_search(run), run.tags.not_stored is not None))


def has_lost_its_search(run: PastRun) -> bool:
    """Whether it is a candidate of `cry auto`, which has made another run its winner."""
    return run.tags.search is not None and past_run(run.tags.search).tags.winner not in (None, run.id)


def shortcuts_fingerprint(assessment: Assessment) -> str:
    """Stands for what a run has learnt about its recordings, so that a repeated finding is read only once."""
    if assessment.split != "subject" or assessment.doubt:  # a shortcut may only recognise the infants
        return NO_SHORTCUTS
    found = [
        (part, shortcut.name, round(shortcut.scores.score.value, 6))
        for part in assessment.held_out
        for shortcut in assessment.checks[part].shortcuts
        if shortcut.holds_for_the_recordings
    ]
    return fingerprint(sorted(found)) if found else NO_SHORTCUTS


def _is_beyond_luck(score: float, low: float, chance: float) -> bool:
    """Twice the interval's reach is about four standard errors, more than the best of a thousand runs gains."""
    return low - chance > score - low


def _correction(run: PastRun, assessment: Assessment) -> Correction:
    counts = assessment.judged["cv"].counts
    rivals = [rival for rival in run.on_its_folds() if rival.id != run.id]
    among_all = correction_of(counts, list(map(_counts, rivals)))
    if (
        run.tags.search and not run.tags.sweep and assessment.correction
    ):  # the optimism that a search has logged allows for its own runs
        outside = [rival for rival in rivals if rival.tags.search != run.tags.search]
        among_all = replace(among_all, optimism=correction_of(counts, list(map(_counts, outside))).optimism)
    return among_all.at_least(assessment.correction or Correction())


def _counts(rival: PastRun) -> SubjectCounts:
    if rival.id not in _counts_of_rivals:
        _counts_of_rivals[rival.id] = Assessment(rival.predictions, rival.tags.split).judged["cv"].counts
    return _counts_of_rivals[rival.id]


def _findings_of_others(run: PastRun) -> list[PastRun]:
    """Gives a run for each other finding of shortcuts in the same corpus, from any experiment."""
    corpus = as_query(RunTags(corpus=run.tags.corpus))
    telling = search(run.client, None, f"{corpus} and tags.`{tag_name('shortcuts')}` != '{NO_SHORTCUTS}'")
    confounded = search(run.client, None, f"{corpus} and {as_query(RunTags(verdict='confounded'))}")
    others = [other for other in (*telling, *confounded) if other.is_scored and not other.tags.winner]
    if group := run.params.get("group"):  # holding out whole sites is the remedy for what the others found
        others = [other for other in others if other.params.get("group") == group]
    by_finding = {other.tags.shortcuts or other.id: other for other in others}
    known = (NO_SHORTCUTS, run.tags.shortcuts, run.id)
    return [other for finding, other in by_finding.items() if finding not in known]


def _with_known_shortcuts(run: PastRun, assessment: Assessment) -> Assessment:
    """Adds the shortcuts that other runs found to tell the label, where they tell more than its own of that name."""
    predictions, found_by = assessment.predictions, {}
    best = {shortcut.name: shortcut.scores.score.value for shortcut in assessment.shortcuts}
    vouched = listed(run.params.get("use_columns"))
    for other in _findings_of_others(run) if assessment.held_out else []:
        theirs = other.assessment_alone
        for shortcut in (shortcut for part in theirs.held_out for shortcut in theirs.checks[part].shortcuts):
            score = shortcut.scores.score.value
            if not shortcut.holds_for_the_recordings or is_vouched_for(shortcut, vouched):
                continue
            answers = _for_the_same_clips(theirs.predictions, SHORTCUT + shortcut.name, predictions)
            if score > best.get(shortcut.name, -math.inf) and answers.notna().any():
                predictions = predictions.assign(**{SHORTCUT + shortcut.name: answers})
                best[shortcut.name], found_by[shortcut.name] = score, other.name
    return replace(assessment, predictions=predictions, found_by=found_by) if found_by else assessment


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
