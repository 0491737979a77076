"""`cry compare`: a leaderboard of runs that share their folds, or else the clips of a corpus that has changed."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun, format_csv
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.reports.comparison import (
    ScoredRun,
    Standing,
    compute_standings,
    describe_lead,
    plot_leaderboard,
    render_comparison,
)
from cry_experiments.reports.description import format_score
from cry_experiments.reports.pairing import Pairing
from cry_experiments.reports.run_record import RunTags
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.history import PastRun, find_trained_run, find_trained_runs
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import REPORT_FILE, Run, new_run
from cry_experiments.tracking.verdicts import choose, rank_runs
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError


@dataclass(frozen=True)
class Comparison(Result):
    """A leaderboard, which is logged as a run itself."""

    run_id: str
    runs: list[dict[str, Any]]
    """For each run, the best first: its id, name, model and verdict, its score, and its difference from the best."""
    changes: list[dict[str, str]]
    """If the corpora differ, each clip that was added, removed or relabelled since an earlier run."""
    metric: str = field(repr=False)
    """The key of the score that `runs` are ranked by, such as `cv_uar`, or `paired_uar` if the corpora differ."""
    title: str = field(repr=False)
    sentence: str = field(repr=False)
    notes: list[str] = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield Headline(f"\n{self.title}")
        yield pd.DataFrame(self._format_row(run, is_best=rank == 0) for rank, run in enumerate(self.runs))
        yield "Intervals are 95%. A difference whose interval includes 0 may be luck."
        yield self.sentence
        yield from self.notes
        yield f"Run {self.run_id}. Its report is {self.report_path}"

    def _format_row(self, run: dict[str, Any], is_best: bool) -> dict[str, str]:
        metric = self.metric
        difference = f"{run['difference']:+.3f}\n{run['difference_low']:+.2f} to {run['difference_high']:+.2f}"
        return {
            "Run": f"{run['name']}\n{run['run_id']}",
            metric: f"{run[metric]:.3f}\n{run[f'{metric}_low']:.2f} to {run[f'{metric}_high']:.2f}",
            "From the best": "best" if is_best else difference,
            "Verdict": f"{run['verdict']}\n{run['fit_seconds']:.1f} s to fit",
        }


def compare(run_ids: Sequence[str], experiment: str | None) -> Comparison:
    """Rank the given runs or, without ids, the experiment's runs that can be paired with its latest one."""
    notes = []
    if run_ids:
        runs = list({run.id: run for run in map(find_trained_run, run_ids)}.values())
        _check_can_be_ranked(runs)
    else:
        all_runs = find_trained_runs(experiment)
        runs = _select_runs_like_latest(all_runs)
        if len(runs) < len(all_runs):
            notes.append(
                f"Using the corpus and folds of the latest run, '{all_runs[0].name}'. "
                f"{count_noun(len(all_runs) - len(runs), 'run')} on other corpora or folds left out."
            )

    with new_run(f"compare {runs[0].tags.corpus_name}", "compare", experiment).ending() as comparison:
        return compare_in_run(comparison, runs, notes)


def compare_in_run(comparison: Run, runs: Sequence[PastRun], notes: list[str]) -> Comparison:
    """Judge and rank runs that can be compared or paired, and log their leaderboard to the open run `comparison`."""
    pairing = None if _are_comparable(runs) else Pairing(runs)
    runs, ranked = _rank_paired(runs, pairing) if pairing else _rank_comparable(runs)
    best = runs[0]
    assessment = ranked[0].assessment
    today = pairing.newest.assessment_alone if pairing else assessment  # which says whose the label is
    metric = f"{'paired' if pairing else 'cv'}_{today.score_name}"
    standings = compute_standings([run.name for run in runs], [scored.counts for scored in ranked])
    rows = [_make_row(scored, standing, metric) for scored, standing in zip(ranked, standings, strict=True)]

    own_score = assessment.parts["cv"].score if pairing else standings[0].score
    finding = _describe_best(f"{assessment.score_title} {own_score}", runs, assessment)
    files = {}
    changes = pd.DataFrame()
    if pairing:
        title = f"{count_noun(len(runs), 'run')} on the {pairing.describe_shared()} that they share"
        finding = f"{today.score_title} {standings[0].score} on those. On its whole corpus it has {finding}"
        notes = [*notes, f"The labels are those of '{pairing.newest.name}'.", *pairing.notes(), *_make_notes(ranked)]
        changes = pairing.list_changes()
        files["changes.csv"] = format_csv(changes)
    else:
        title = f"{count_noun(len(runs), 'run')} on {best.corpus_title}, split by {best.tags.split}"
        notes = notes + _make_notes(ranked) + _describe_other_choices(runs)
    finding = f"{finding}. {describe_lead(standings)}".rstrip()
    sentence = f"The best is {best.name}, with {finding}"

    plot = plot_leaderboard(standings, ranked[0].scores.chance, title, today.score_title)
    page = render_comparison(title, sentence, notes, ranked, plot, pairing.describe_shared() if pairing else None)
    table = format_csv(pd.DataFrame(rows))
    comparison.log_files({REPORT_FILE: page, "leaderboard.png": plot, "leaderboard.csv": table, **files})
    comparison.tag(RunTags(score=format_score(f"best {metric}", standings[0].score)))
    comparison.describe(finding, [f"{title}.", *notes], {f"The best: {best.name}": best.page})

    report_path = comparison.locate_artifact(REPORT_FILE)
    return Comparison(comparison.id, rows, changes.to_dict("records"), metric, title, sentence, notes, report_path)


def _are_comparable(runs: Sequence[PastRun]) -> bool:
    return all(run.is_comparable_with(runs[0]) for run in runs)


def _check_can_be_ranked(runs: Sequence[PastRun]) -> None:
    obstacle = None if _are_comparable(runs) else Pairing(runs).find_obstacle()
    if obstacle:
        ids = abbreviate((run.id for run in runs), len(runs))
        corpora = " have different corpora, and" if len({run.tags.corpus for run in runs}) > 1 else ""
        raise InputError(f"Runs {ids}{corpora} can't be ranked: {obstacle}.")


def _select_runs_like_latest(newest_first: Sequence[PastRun]) -> list[PastRun]:
    """Return the runs that are comparable with the latest, and those on earlier versions of its corpus."""
    selected = []
    others: dict[object, list[PastRun]] = {}
    for run in newest_first:
        if run.is_comparable_with(newest_first[0]):
            selected.append(run)
        else:
            others.setdefault((run.comparison_key, run.tags.metric), []).append(run)

    for runs in others.values():
        with suppress(InputError):  # a run that has lost its files must not stop the others' comparison
            pairing = Pairing(selected + runs)
            # Nor must a small pilot shrink it.
            if not (pairing.find_obstacle(reference=runs[0]) or pairing.find_obstacle(reference=selected[0])):
                selected += runs
    return selected


def _rank_comparable(runs: Sequence[PastRun]) -> tuple[list[PastRun], list[ScoredRun]]:
    runs = rank_runs(runs)
    return runs, [
        ScoredRun(run, judge_and_restate(run), run.cv_scores, run.counts_by_groups_of(runs[0])) for run in runs
    ]


def _rank_paired(runs: Sequence[PastRun], pairing: Pairing) -> tuple[list[PastRun], list[ScoredRun]]:
    scores = {run.id: pairing.scores(run) for run in runs}
    runs = sorted(runs, key=lambda run: (-scores[run.id].counts.score, run.started))
    return runs, [ScoredRun(run, judge_and_restate(run), scores[run.id], scores[run.id].counts) for run in runs]


def _make_row(scored: ScoredRun, standing: Standing, metric: str) -> dict[str, Any]:
    run = scored.run
    return {
        "run_id": run.id,
        "name": run.name,
        "model": run.tags.model,
        "verdict": scored.assessment.verdict,
        **scored.assessment.by_clip.parts["cv"].score.metrics(f"cv_{run.tags.metric}"),
        **scored.assessment.parts["cv"].score.metrics(f"cv_{run.score_name}"),
        **standing.score.metrics(metric),
        **standing.difference.metrics("difference"),
        "fit_seconds": run.metrics["fit_seconds"],
    }


def _describe_best(score_text: str, ranked_runs: Sequence[PastRun], assessment: Assessment) -> str:
    """Return the best run's score in words, with any correction, with chance, and with its verdict."""
    best = ranked_runs[0]
    text = score_text
    if len(ranked_runs) > 1 or best.logged_correction:
        text += f", or {assessment.corrected} corrected for selection"
    text += f", where chance is {best.cv_scores.chance:.3f}. Verdict: {assessment.verdict}"
    if assessment.verdict != "above_chance":
        text += f" ({assessment.meaning})"
    return text


def _describe_other_choices(ranked_runs: Sequence[PastRun]) -> list[str]:
    """Return notes on what else than their scores sets comparable runs apart."""
    best = ranked_runs[0]
    notes = []
    chosen = choose(ranked_runs)
    if chosen is not best:
        notes.append(f"`cry register` would take '{chosen.name}': those above it have no model, or lost in `cry auto`.")
    if any(run.comparison_key != best.comparison_key for run in ranked_runs):
        notes.append("The table's runs have the clips of the audio's, but other folds, which adds some luck.")
    return notes


def _make_notes(ranked: Sequence[ScoredRun]) -> list[str]:
    """Return what a reader of the ranking must also know."""
    notes = []
    if ranked[0].assessment.matching_sentence:
        notes.append(ranked[0].assessment.matching_sentence)

    for scored in ranked:
        run = scored.run
        corrected = run.metrics.get(f"corrected_{run.score_name}")
        if corrected is None and run.logged_correction:  # an earlier release logged it by clip alone
            corrected = run.score - run.logged_correction.optimism
        if corrected is not None:
            notes.append(
                f"'{run.name}' was chosen among others, so its score is optimistic: corrected, it is {corrected:.3f}."
            )
    for scored in ranked:
        if scored.scores.only_answer:
            notes.append(f"'{scored.run.name}' answers a single class: {scored.scores.only_answer}.")
    return notes
