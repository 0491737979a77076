"""Runs on the same clips, compared: their leaderboard, and one page with a column for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, difference_interval
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.reports.description import score_columns
from cry_experiments.reports.pages import Section, render_page
from cry_experiments.reports.plots import (
    BLUE,
    GREY,
    ORANGE,
    canvas,
    format_label,
    plot_losses,
    plot_small_answers,
    render_figure,
)
from cry_experiments.reports.run_record import RunRecord

MAX_RUNS_DRAWN = 9
_RUNS_IN_A_TABLE = 3
"""So many fit into the UI's preview on a laptop. More runs get more tables."""


@dataclass(frozen=True)
class ScoredRun:
    """A run in a comparison, with its verdict and with the scores that it is ranked by.

    Attributes:
        scores: Its cross-validated scores or, where the corpora differ, those on the clips that all runs share.
        counts: The counts behind that score, by the same groups as those of the other runs.
    """

    run: RunRecord
    assessment: Assessment
    scores: Scores
    counts: SubjectCounts


@dataclass(frozen=True)
class Standing:
    """A run's row on the leaderboard: its score, and its paired difference from the best."""

    name: str
    score: Estimate
    difference: Estimate


def compute_standings(names: Sequence[str], counts: Sequence[SubjectCounts]) -> list[Standing]:
    """Return each run's standing, in the order given. The runs' counts must be of the same groups."""
    best = max(counts, key=lambda run_counts: run_counts.score)
    return [
        Standing(name, run_counts.interval(), difference_interval(run_counts, best))
        for name, run_counts in zip(names, counts, strict=True)
    ]


def describe_lead(ranked: Sequence[Standing]) -> str:
    """Return a sentence on whether the first run's lead may be luck. It is empty for a single run."""
    others = ranked[1:]
    close = [standing.name for standing in others if standing.difference.high >= 0]
    if close:
        return f"Its lead over {abbreviate(close, 2)} may be luck."
    return "Its lead over every other run is beyond luck." if others else ""


def plot_leaderboard(ranked: Sequence[Standing], chance: float, title: str, metric: str) -> bytes:
    """Draw each run's score and its difference from the best, with their intervals."""
    with canvas(10, 1.5 + 0.32 * len(ranked)) as figure:
        scores, differences = figure.subplots(1, 2, sharey=True)
        for row, standing in enumerate(ranked):
            for axes, estimate, colour in ((scores, standing.score, BLUE), (differences, standing.difference, ORANGE)):
                axes.plot([estimate.low, estimate.high], [row, row], color=colour)
                axes.plot(estimate.value, row, "o", color=colour)
        scores.set_yticks(range(len(ranked)), [format_label(standing.name, 44) for standing in ranked])
        scores.axvline(chance, color=GREY, linestyle=":")
        differences.axvline(0, color=GREY, linestyle=":")
        scores.set(xlabel=f"Cross-validated {metric}, 95% interval (dotted: chance)", ylim=(len(ranked) - 0.5, -0.5))
        differences.set(xlabel="Paired difference from the best, 95% interval")
        figure.suptitle(format_label(title, 100))
        return render_figure(figure)


def render_comparison(
    title: str,
    sentence: str,
    notes: Sequence[str],
    ranked: Sequence[ScoredRun],
    plot: bytes,
    shared: str | None = None,
) -> str:
    """Return the page that compares the `ranked` runs, which come best first. `plot` is their leaderboard.

    If their corpora differ, `shared` says what they are scored on.
    """
    runs = [scored.run for scored in ranked]
    drawn = ranked[:MAX_RUNS_DRAWN]
    cut_note = ""
    if len(drawn) < len(runs):
        cut_note = f" Only the best {len(drawn)} of {count_noun(len(runs), 'run')} are shown."

    scores = _side_by_side(runs, "", [_score_column(scored, is_paired=bool(shared)) for scored in ranked])
    by_subject = " by subject" if ranked[0].scores.unit == "subject" else ""
    text = f"Cross-validated{by_subject}, with 95% intervals."
    if shared:
        text += f" They are of the {shared} that the runs share. A verdict is that of the run's whole corpus."
    sections = [
        _leaderboard_section(ranked, plot),
        Section("Scores", text, scores, max_columns=_RUNS_IN_A_TABLE),
        _differences_section(drawn, cut_note),
        _answers_section(drawn, cut_note),
        _losses_section(runs[:MAX_RUNS_DRAWN], cut_note),
    ]
    if isinstance(ranked[0].scores, ClassificationScores):
        weights = _side_by_side(runs, "Class", [run.class_weights for run in runs])
        sections.append(Section("Class weights", "Of the final fits.", weights, max_columns=_RUNS_IN_A_TABLE))
    sections.append(_settings_section(runs))

    return render_page(title, sentence, notes, sections, good=ranked[0].assessment.verdict == "above_chance")


def _leaderboard_section(ranked: Sequence[ScoredRun], plot: bytes) -> Section:
    standings = compute_standings([scored.run.name for scored in ranked], [scored.counts for scored in ranked])
    table = pd.DataFrame(
        {
            "Run": f"{rank}. {standing.name}",
            scored.scores.reported[0].title: standing.score.brief("z.3f", "z.2f"),
            "From the best": standing.difference.brief("+z.3f", "+z.2f") if rank > 1 else "",
            "Verdict": scored.assessment.verdict,
        }
        for rank, (scored, standing) in enumerate(zip(ranked, standings, strict=True), start=1)
    )
    return Section("Leaderboard", table=table, images=[plot])


def _score_column(scored: ScoredRun, is_paired: bool) -> dict[str, object]:
    run, assessment = scored.run, scored.assessment
    scores = score_columns(scored.scores)
    if isinstance(scored.scores, ClassificationScores):
        scores |= {f"Recall of {name}": recall for name, recall in scored.scores.per_class["recall"].items()}
    if is_paired:
        scores["On its whole corpus"] = assessment.parts["cv"].score
    if assessment.corrected:
        scores["The same, corrected for selection" if is_paired else "Corrected for selection"] = assessment.corrected

    column: dict[str, object] = {"Verdict": assessment.verdict}
    for name, value in scores.items():
        column[name] = value.brief("z.3f", "z.3f") if isinstance(value, Estimate) else value
    column["Seconds to fit"] = f"{run.metrics['fit_seconds']:.1f}"
    return column


def _differences_section(ranked: Sequence[ScoredRun], cut_note: str) -> Section:
    runs = [scored.run for scored in ranked]
    counts = [scored.counts for scored in ranked]
    # Runs may share a name, if their user gave it, so each row has its rank too.
    row_names = [f"{rank}. {run.name}" for rank, run in enumerate(runs, start=1)]
    columns = []
    for index, run_counts in enumerate(counts):
        column = dict.fromkeys(row_names, "")
        for other, other_counts in enumerate(counts):
            if other != index:
                column[row_names[other]] = difference_interval(run_counts, other_counts).brief("+z.3f", "+z.3f")
        columns.append(column)

    text = (
        "The column's score less the row's, on the same clips. "
        f"A difference whose 95% interval includes 0 may be luck.{cut_note}"
    )
    return Section("Paired differences", text, _side_by_side(runs, "Less", columns), max_columns=_RUNS_IN_A_TABLE)


def _answers_section(ranked: Sequence[ScoredRun], cut_note: str) -> Section:
    if isinstance(ranked[0].scores, ClassificationScores):
        title = "Confusion matrices"
        text = "Cross-validated. Each cell counts answers, and is shaded by its share of the row."
    else:
        title = "Answers against labels"
        text = "Cross-validated."
    images = [plot_small_answers(scored.scores, scored.run.name) for scored in ranked]
    return Section(title, text + cut_note, images=images, side_by_side=True)


def _losses_section(runs: Sequence[RunRecord], cut_note: str) -> Section:
    images = []
    without_loss = []
    for run in runs:
        losses = run.curves(["train_loss", "val_loss"])
        if losses.empty:
            without_loss.append(run.name)
        else:
            images.append(plot_losses(losses, run.name))

    text = "Of the final fits. Models minimise different losses, so compare their shapes and not their heights."
    if without_loss:
        text += f" No loss was logged by {abbreviate(without_loss, MAX_RUNS_DRAWN)}."
    return Section("Loss curves", text + cut_note, images=images, side_by_side=True)


def _settings_section(runs: Sequence[RunRecord]) -> Section:
    table = _side_by_side(runs, "Setting", [_settings_column(run) for run in runs])
    differing = table[table.iloc[:, 1:].nunique(axis=1) > 1]
    text = "A dash marks a setting that the run doesn't have." if len(differing) else "None."
    return Section("Settings that differ", text, differing, max_columns=_RUNS_IN_A_TABLE)


def _settings_column(run: RunRecord) -> dict[str, str]:
    """Return a run's params without its class weights: the model first, and the others by name."""
    names = [name for name in run.params if not name.startswith("class_weight/")]
    names.sort(key=lambda name: (name != "model", name.casefold()))
    return {name: run.params[name] for name in names}


def _side_by_side(runs: Sequence[RunRecord], heading: str, columns: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Return a table with a column for each run, and a row for each key that any of their `columns` has."""
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "–") for column in columns)] for name in names]
    return pd.DataFrame(rows, columns=[heading, *(run.name for run in runs)])
