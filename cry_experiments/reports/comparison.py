"""Runs on the same folds in one report, with a column for each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from cry_experiments.evaluation.assessment import Verdict
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, difference_interval
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.reports.pages import Section, sectioned_page
from cry_experiments.reports.plots import loss_plot, small_answers_plot
from cry_experiments.reports.scores import score_columns
from cry_experiments.text import count, some

MOST_DRAWN = 9


@dataclass(frozen=True)
class ComparedRun:
    name: str
    verdict: Verdict
    settings: Mapping[str, str]
    class_weights: Mapping[str, float]
    scores: Scores
    """The cross-validated ones."""
    counts: SubjectCounts
    """In a form that pairs with the other runs'."""
    corrected: float | None
    fit_seconds: float
    losses: pd.DataFrame
    """The final fit's `train_loss` and any `val_loss`, by step."""


def comparison_page(title: str, sentence: str, notes: Sequence[str], runs: Sequence[ComparedRun], plot: bytes) -> str:
    """The `runs` come best first, and `plot` is their leaderboard."""
    drawn = runs[:MOST_DRAWN]
    cut = f" Only the best {len(drawn)} of {count(len(runs), 'run')} are shown." * (len(runs) > len(drawn))
    of_classes = isinstance(runs[0].scores, ClassificationScores)
    settings = _in_columns(runs, "Setting", [_settings(run) for run in runs])
    settings = settings[settings.iloc[:, 1:].nunique(axis=1) > 1]
    weights = _in_columns(runs, "Class", [run.class_weights for run in runs])
    lossless = some((run.name for run in drawn if run.losses.empty), MOST_DRAWN)
    sections = [
        Section(
            "Scores", "Cross-validated, with 95% intervals.", _in_columns(runs, "", [_scores(run) for run in runs])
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
            images=[small_answers_plot(run.scores, run.name) for run in drawn],
            side_by_side=True,
        ),
        Section(
            "Loss curves",
            "Of the final fits. Models minimise different losses, so compare their shapes and not their heights."
            + f" No loss was logged by {lossless}." * bool(lossless)
            + cut,
            images=[loss_plot(run.losses, run.name) for run in drawn if not run.losses.empty],
            side_by_side=True,
        ),
        *([Section("Class weights", "Of the final fits.", weights)] if of_classes else []),
        Section(
            "Settings that differ",
            "A dash marks a setting that the run doesn't have." if len(settings) else "None.",
            settings,
        ),
    ]
    return sectioned_page(title, sentence, notes, sections, good=runs[0].verdict == "above_chance")


def _in_columns(runs: Sequence[ComparedRun], heading: str, columns: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    names = dict.fromkeys(name for column in columns for name in column)
    rows = [[name, *(column.get(name, "–") for column in columns)] for name in names]
    return pd.DataFrame(rows, columns=[heading, *(run.name for run in runs)])


def _scores(run: ComparedRun) -> dict[str, object]:
    scores = score_columns(run.scores)
    scores |= {} if run.corrected is None else {"Corrected for selection": run.corrected}
    if isinstance(run.scores, ClassificationScores):
        scores |= {f"Recall of {name}": recall for name, recall in run.scores.per_class["recall"].items()}
    shown = {name: _brief(value, "z.3f") if isinstance(value, Estimate) else value for name, value in scores.items()}
    return {"Verdict": run.verdict, **shown, "Seconds to fit": f"{run.fit_seconds:.1f}"}


def _differences(run: ComparedRun, runs: Sequence[ComparedRun]) -> dict[str, object]:
    # Runs may have one name, if their user gave it.
    return {
        f"{rank}. {other.name}": "" if other is run else _brief(difference_interval(run.counts, other.counts), "+z.3f")
        for rank, other in enumerate(runs, start=1)
    }


def _settings(run: ComparedRun) -> dict[str, object]:
    return dict(sorted(run.settings.items(), key=lambda setting: (setting[0] != "model", setting[0].casefold())))


def _brief(estimate: Estimate, form: str) -> str:
    return f"{estimate.value:{form}} ({estimate.low:{form}} to {estimate.high:{form}})"
