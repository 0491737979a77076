"""`cry compare`: a leaderboard of the runs that share a corpus and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.reports.comparison import compute_standings, plot_leaderboard, render_comparison
from cry_experiments.reports.terminal import Headline, Summary
from cry_experiments.tracking.history import PastRun, find_trained_run, find_trained_runs
from cry_experiments.tracking.restating import judge_and_restate
from cry_experiments.tracking.runs import Run, new_run
from cry_experiments.tracking.verdicts import choose, rank_runs
from cry_experiments.workflows.result import Result
from feature_store.errors import InputError


@dataclass(frozen=True)
class Comparison(Result):
    """A leaderboard, which is logged as a run itself."""

    run_id: str
    runs: list[dict[str, Any]]
    """For each run, the best first: its id, name, model and verdict, its score, and its difference from the best."""
    metric: str = field(repr=False)
    """The key of the score in `runs`, such as `cv_uar`."""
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
    """Rank the given runs or, without ids, the experiment's runs that are comparable with its latest one."""
    notes = []
    if run_ids:
        runs = [find_trained_run(run_id) for run_id in dict.fromkeys(run_ids)]
        _check_comparable(runs)
    else:
        all_runs = find_trained_runs(experiment)
        latest = all_runs[0]
        runs = [run for run in all_runs if run.is_comparable_with(latest)]
        if len(runs) < len(all_runs):
            notes.append(
                f"Using the corpus and folds of the latest run, '{latest.name}'. "
                f"{count_noun(len(all_runs) - len(runs), 'run')} on other corpora or folds left out."
            )

    with new_run(f"compare {runs[0].tags.corpus_name}", "compare", experiment).ending() as comparison:
        return compare_in_run(comparison, runs, notes)


def compare_in_run(comparison: Run, runs: Sequence[PastRun], notes: list[str]) -> Comparison:
    """Judge and rank comparable runs, and log their leaderboard to the open run `comparison`."""
    runs = rank_runs(runs)
    best = runs[0]
    assessments = [judge_and_restate(run) for run in runs]
    score_name = assessments[0].score_name
    score_title = assessments[0].score_title
    ranking = compute_standings([run.name for run in runs], [run.counts_by_groups_of(best) for run in runs])
    rows = [
        {
            "run_id": run.id,
            "name": run.name,
            "model": run.tags.model,
            "verdict": assessment.verdict,
            **standing.score.metrics(f"cv_{score_name}"),
            **_clip_score(assessment),
            **standing.difference.metrics("difference"),
            "fit_seconds": run.metrics["fit_seconds"],
        }
        for run, assessment, standing in zip(runs, assessments, ranking, strict=True)
    ]

    title = f"{count_noun(len(runs), 'run')} on {best.corpus_title}, split by {best.tags.split}"
    finding = _describe_best(f"{score_title} {ranking[0].score}", runs, assessments[0])
    sentence = f"The best is {best.name}, with {finding}."
    notes = notes + _make_notes(runs, assessments[0], score_name)

    plot = plot_leaderboard(ranking, best.cv_scores.chance, title, score_title)
    page = render_comparison(title, sentence, notes, list(zip(runs, assessments, strict=True)), plot)
    table = format_csv(pd.DataFrame(rows))
    comparison.log_files({"report.html": page, "leaderboard.png": plot, "leaderboard.csv": table})
    links = {"All side by side": comparison.page("report.html"), f"The best: {best.name}": best.page}
    comparison.describe(f"{finding}.", [f"{title}.", *notes], links)

    report_path = comparison.locate_artifact("report.html")
    return Comparison(comparison.id, rows, f"cv_{score_name}", title, sentence, notes, report_path)


def _clip_score(assessment: Assessment) -> dict[str, float]:
    """Return the cross-validated score by clip, for a run that is ranked by subject."""
    if assessment.unit == "clip":
        return {}
    return assessment.by_clip.parts["cv"].score.metrics(f"cv_{assessment.task.metric}")


def _check_comparable(runs: Sequence[PastRun]) -> None:
    first = runs[0]
    for run in runs:
        if not run.is_comparable_with(first):
            what = "folds" if run.comparison_key[0] == first.comparison_key[0] else "corpora"
            raise InputError(f"Runs {first.id} and {run.id} have different {what}, so they can't be ranked.")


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


def _make_notes(ranked_runs: Sequence[PastRun], best_assessment: Assessment, metric: str) -> list[str]:
    """Return what a reader of the ranking must also know."""
    best = ranked_runs[0]
    notes = []
    if best_assessment.matching_sentence:
        notes.append(best_assessment.matching_sentence)

    chosen = choose(ranked_runs)
    if chosen is not best:
        notes.append(f"`cry register` would take '{chosen.name}': those above it have no model, or lost in `cry auto`.")

    for run in ranked_runs:
        corrected = run.metrics.get(f"corrected_{metric}")
        if corrected is None and run.logged_correction:  # an earlier release logged it by clip alone
            corrected = run.score - run.logged_correction.optimism
        if corrected is not None:
            notes.append(
                f"'{run.name}' was chosen among others, so its score is optimistic: corrected, it is {corrected:.3f}."
            )
    for run in ranked_runs:
        if run.cv_scores.only_answer:
            notes.append(f"'{run.name}' answers a single class: {run.cv_scores.only_answer}.")
    if any(run.comparison_key != best.comparison_key for run in ranked_runs):
        notes.append("The table's runs have the clips of the audio's, but other folds, which adds some luck.")
    return notes
