"""Runs on the same folds in one report, with a column for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, difference_interval
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.description import score_columns
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, canvas, format_label, render_png
from cry_experiments.reports.pages import Section, render_page
from cry_experiments.reports.plots import plot_losses, plot_small_answers
from cry_experiments.reports.run_record import RunRecord

MOST_DRAWN = 9


def render_comparison(
    title: str, sentence: str, notes: Sequence[str], judged: Sequence[tuple[RunRecord, Assessment]], plot: bytes
) -> str:
    """The `judged` runs come best first, each with its assessment. `plot` is their leaderboard."""
    runs = [run for run, _ in judged]
    drawn = runs[:MOST_DRAWN]
    cut = f" Only the best {len(drawn)} of {count_noun(len(runs), 'run')} are shown." * (len(runs) > len(drawn))
    of_classes = isinstance(runs[0].cv_scores, ClassificationScores)
    settings = _in_columns(runs, "Setting", [_settings(run) for run in runs])
    settings = settings[settings.iloc[:, 1:].nunique(axis=1) > 1]
    weights = _in_columns(runs, "Class", [run.class_weights for run in runs])
    losses = [(run.name, run.curves(["train_loss", "val_loss"])) for run in drawn]
    lossless = abbreviate((name for name, curves in losses if curves.empty), MOST_DRAWN)
    sections = [
        Section(
            "Scores",
            "Cross-validated, with 95% intervals.",
            _in_columns(runs, "", [_scores(run, assessment) for run, assessment in judged]),
        ),
        Section(
            "Paired differences",
            "The column's score less the row's, on the same clips. "
            f"A difference whose 95% interval includes 0 may be luck.{cut}",
            _in_columns(drawn, "Less", [_differences(run, drawn) for run in drawn]),
            [plot],
        ),
        Section(
            "Confusion matrices" if of_classes else "Answers against labels",
            "Cross-validated." + " Each cell counts clips, and is shaded by its share of the row." * of_classes + cut,
            images=[plot_small_answers(run.cv_scores, run.name) for run in drawn],
            side_by_side=True,
        ),
        Section(
            "Loss curves",
            "Of the final fits. Models minimise different losses, so compare their shapes and not their heights."
            + f" No loss was logged by {lossless}." * bool(lossless)
            + cut,
            images=[plot_losses(curves, name) for name, curves in losses if not curves.empty],
            side_by_side=True,
        ),
        *([Section("Class weights", "Of the final fits.", weights)] if of_classes else []),
        Section(
            "Settings that differ",
            "A dash marks a setting that the run doesn't have." if len(settings) else "None.",
            settings,
        ),
    ]
    return render_page(title, sentence, notes, sections, good=judged[0][1].verdict == "above_chance")


def _in_columns(runs: Sequence[RunRecord], heading: str, columns: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "–") for column in columns)] for name in names]
    return pd.DataFrame(rows, columns=[heading, *(run.name for run in runs)])


def _scores(run: RunRecord, assessment: Assessment) -> dict[str, object]:
    scores = score_columns(run.cv_scores)
    if assessment.corrected:
        scores["Corrected for selection"] = assessment.corrected
    if isinstance(run.cv_scores, ClassificationScores):
        scores |= {f"Recall of {name}": recall for name, recall in run.cv_scores.per_class["recall"].items()}
    shown = {name: _brief(value, "z.3f") if isinstance(value, Estimate) else value for name, value in scores.items()}
    return {"Verdict": assessment.verdict, **shown, "Seconds to fit": f"{run.metrics['fit_seconds']:.1f}"}


def _differences(run: RunRecord, runs: Sequence[RunRecord]) -> dict[str, object]:
    paired = [other.counts_by_groups_of(runs[0]) for other in runs]
    counts = run.counts_by_groups_of(runs[0])
    # Runs may have one name, if their user gave it.
    return {
        f"{rank}. {other.name}": "" if other is run else _brief(difference_interval(counts, paired[rank - 1]), "+z.3f")
        for rank, other in enumerate(runs, start=1)
    }


def _settings(run: RunRecord) -> dict[str, object]:
    settings = [(name, value) for name, value in run.params.items() if not name.startswith("class_weight/")]
    return dict(sorted(settings, key=lambda setting: (setting[0] != "model", setting[0].casefold())))


def _brief(estimate: Estimate, form: str) -> str:
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"


@dataclass(frozen=True)
class Standing:
    name: str
    score: Estimate
    difference: Estimate


def compute_standings(names: Sequence[str], counts: Sequence[SubjectCounts]) -> list[Standing]:
    best = max(counts, key=lambda subject_counts: subject_counts.score)
    return [
        Standing(name, subject_counts.interval(), difference_interval(subject_counts, best))
        for name, subject_counts in zip(names, counts, strict=True)
    ]


def plot_leaderboard(ranked: Sequence[Standing], chance: float, title: str, metric: str) -> bytes:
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
        return render_png(figure)
