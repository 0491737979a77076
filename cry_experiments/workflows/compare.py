"""`cry compare`: a leaderboard of the runs that share a corpus and folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from cry_experiments.common.text import count_noun, format_csv
from cry_experiments.evaluation.task import task_from_predictions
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
    run_id: str
    runs: list[dict[str, Any]]
    metric: str = field(repr=False)
    title: str = field(repr=False)
    sentence: str = field(repr=False)
    notes: list[str] = field(repr=False)
    report_path: str = field(repr=False)

    def summary(self) -> Summary:
        yield Headline(f"\n{self.title}")
        rows = [
            (
                f"{run['name']}\n{run['run_id']}",
                "{:.3f}\n{:.2f} to {:.2f}".format(*(run[self.metric + end] for end in ("", "_low", "_high"))),
                "{difference:+.3f}\n{difference_low:+.2f} to {difference_high:+.2f}".format(**run) if rank else "best",
                f"{run['verdict']}\n{run['fit_seconds']:.1f} s to fit",
            )
            for rank, run in enumerate(self.runs)
        ]
        yield pd.DataFrame(rows, columns=["Run", self.metric, "From the best", "Verdict"])
        yield "Intervals are 95%. A difference whose interval includes 0 may be luck."
        yield self.sentence
        yield from self.notes
        yield f"Run {self.run_id}. Its report is {self.report_path}"


def compare(run_ids: Sequence[str], experiment: str | None) -> Comparison:
    """Without ids: the experiment's runs that are comparable with its latest one."""
    notes: list[str] = []
    if run_ids:
        runs = [find_trained_run(run_id) for run_id in dict.fromkeys(run_ids)]
        for run in runs:
            if not run.is_comparable_with(runs[0]):
                what = "folds" if run.comparison_key[0] == runs[0].comparison_key[0] else "corpora"
                raise InputError(f"Runs {runs[0].id} and {run.id} have different {what}, so they can't be ranked.")
    else:
        runs, notes = comparable_with_latest(find_trained_runs(experiment))
    with new_run(f"compare {runs[0].tags.corpus_name}", "compare", experiment).ending() as comparison:
        return compare_in_run(comparison, runs, notes)


def comparable_with_latest(runs: Sequence[PastRun]) -> tuple[list[PastRun], list[str]]:
    latest = runs[0]
    comparable = [run for run in runs if run.is_comparable_with(latest)]
    note = (
        f"Using the corpus and folds of the latest run, '{latest.name}'. "
        f"{count_noun(len(runs) - len(comparable), 'run')} on other corpora or folds left out."
    )
    return comparable, [note] if len(comparable) < len(runs) else []


def compare_in_run(run: Run, runs: Sequence[PastRun], notes: list[str]) -> Comparison:
    runs = rank_runs(runs)
    best, judged = runs[0], [(past, judge_and_restate(past)) for past in runs]
    task = task_from_predictions(best.predictions)
    ranked = compute_standings([past.name for past in runs], [past.counts_by_groups_of(best) for past in runs])
    rows = [
        {
            "run_id": past.id,
            "name": past.name,
            "model": past.tags.model,
            "verdict": assessment.verdict,
            **standing.score.metrics(f"cv_{task.metric}"),
            **standing.difference.metrics("difference"),
            "fit_seconds": past.metrics["fit_seconds"],
        }
        for (past, assessment), standing in zip(judged, ranked, strict=True)
    ]
    chance = best.cv_scores.chance
    title = f"{count_noun(len(runs), 'run')} on {best.corpus_title}, split by {best.tags.split}"
    _, assessment = judged[0]
    was_chosen = len(runs) > 1 or best.logged_correction
    correction = f", or {assessment.corrected} corrected for selection" if was_chosen else ""
    finding = (
        f"{task.metric_title} {ranked[0].score}{correction}, where chance is {chance:.3f}. "
        f"Verdict: {assessment.verdict}" + f" ({assessment.meaning})" * (assessment.verdict != "above_chance")
    )
    sentence = f"The best is {best.name}, with {finding}."
    notes = list(notes)
    if assessment.matching_sentence:
        notes.append(assessment.matching_sentence)
    if (chosen := choose(runs)) is not best:
        notes.append(f"`cry register` would take '{chosen.name}': those above it have no model, or lost in `cry auto`.")
    notes += [
        f"'{past.name}' was chosen among others, so its score is optimistic: corrected, it is {corrected:.3f}."
        for past in runs
        if (corrected := past.metrics.get(f"corrected_{task.metric}")) is not None
    ]
    notes += [
        f"'{past.name}' answers a single class: {answer}." for past in runs if (answer := past.cv_scores.only_answer)
    ]
    if any(past.comparison_key != best.comparison_key for past in runs):
        notes.append("The table's runs have the clips of the audio's, but other folds, which adds some luck.")
    plot = plot_leaderboard(ranked, chance, title, task.metric_title)
    run.log_files(
        {
            "report.html": render_comparison(title, sentence, notes, judged, plot),
            "leaderboard.png": plot,
            "leaderboard.csv": format_csv(pd.DataFrame(rows)),
        }
    )
    links = {"All side by side": run.page("report.html"), f"The best: {best.name}": best.page}
    run.describe(f"{finding}.", [f"{title}.", *notes], links)
    return Comparison(run.id, rows, f"cv_{task.metric}", title, sentence, notes, run.locate_artifact("report.html"))
