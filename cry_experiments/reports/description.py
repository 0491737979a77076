"""The one description of a run's result: its scores by part, its verdict and its caveats.

The terminal and the HTML report (`run.py`), the model card (`model_card.py`) and the files for a paper (`paper.py`)
all render a `ResultDescription`. To show a new metric in all of them, add a `Score` to `ScoreSet.secondary`.

Nothing here draws, so a command without plots needs no matplotlib.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import ConfoundCheck
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores, Scores, Verdict
from cry_experiments.evaluation.screening import ScreeningScores
from cry_experiments.evaluation.task import task_from_predictions
from feature_store.augmentation import CONDITIONS

PART_TITLES = {"test": "Test part", "cv": "Cross-validation", "validation": "Validation rows", "train": "Training rows"}


@dataclass(frozen=True)
class Baseline:
    """What a model that ignores the sound would score.

    Attributes:
        heading: Its name in a table, such as "Majority class".
        phrase: Its name in a sentence, such as "the majority class".
    """

    heading: str
    phrase: str
    value: float


@dataclass(frozen=True)
class Score:
    """One metric's value, under the name that readers see.

    Attributes:
        interval: The value with its 95% interval, if the metric has one.
        baseline: The level to compare it with, if there is one.
    """

    name: str
    value: float
    interval: Estimate | None = None
    baseline: Baseline | None = None

    @classmethod
    def from_estimate(cls, name: str, estimate: Estimate, baseline: Baseline | None = None) -> "Score":
        return cls(name, estimate.value, estimate, baseline)

    def __str__(self) -> str:
        return str(self.interval) if self.interval else f"{self.value:.3f}"


@dataclass(frozen=True)
class ScoreSet:
    """The scores that are shown for one table of predictions. Each is computed only when it is asked for."""

    scores: Scores

    @property
    def main(self) -> Score:
        """The task's headline metric, UAR or R², with its chance level."""
        name = task_from_predictions(self.scores.predictions).metric_title
        return Score.from_estimate(name, self.scores.score, Baseline("Chance", "chance", self.scores.chance))

    @property
    def secondary(self) -> list[Score]:
        """The metrics that are shown after the main one, in order."""
        scores = self.scores
        if isinstance(scores, ClassificationScores):
            majority = Baseline("Majority class", "the majority class", scores.majority_accuracy)
            return [Score("Accuracy", scores.accuracy, baseline=majority)]

        assert isinstance(scores, RegressionScores)
        training_mean = Baseline("The training mean's", "the training mean's", scores.baseline_mae)
        return [
            Score.from_estimate("Mean error", scores.mae, training_mean),
            Score.from_estimate("Spearman", scores.spearman),
        ]

    def columns(self, with_interval: bool = True) -> dict[str, object]:
        """Return a table's row: each score and then its baseline. Only the main score may keep its interval."""
        main = self.main
        columns: dict[str, object] = {}
        for score in (main, *self.secondary):
            columns[score.name] = score.interval if score is main and with_interval else score.value
            if score.baseline:
                columns[score.baseline.heading] = score.baseline.value
        return columns


@dataclass(frozen=True)
class ScreeningScore:
    """One measure of how well the positive class is found.

    Attributes:
        name: Its short name, such as "PPV".
        full_name: Its name in a table, with what it depends on.
        qualifier: What follows its value where the short name is used, such as "for pain".
    """

    name: str
    full_name: str
    estimate: Estimate
    qualifier: str = ""


@dataclass(frozen=True)
class PartDescription:
    """What a run scored on one part of its corpus.

    Attributes:
        name: `cv`, `test`, `validation` or `train`.
        clips: The scores with each clip as a row.
        p_value: Of the main score against chance, if the part is held out. With `corrected`, it is that score's.
        corrected: The main score corrected for selection, if this is the cross-validation of the best of many runs.
        matched: The scores under matched recording conditions, if that test was made.
        pooled: The scores with the answers pooled by `recording` or by `subject`, where that applies.
        screening: The scores of the positive class, if one is screened for.
    """

    name: str
    is_held_out: bool
    clips: ScoreSet
    p_value: float | None
    corrected: Estimate | None
    matched: ScoreSet | None
    pooled: dict[str, ScoreSet]
    screening: ScreeningScores | None

    @property
    def title(self) -> str:
        return PART_TITLES[self.name]


@dataclass(frozen=True)
class ShortcutDescription:
    """How well the label can be told from one thing that is not the cry, and the model's margin over that."""

    name: str
    score: Estimate
    margin: Estimate


@dataclass(frozen=True)
class ResultDescription:
    """All that is said of a run's result, wherever it is shown. `describe_result` makes one.

    Attributes:
        sentence: The headline score, its chance level and the verdict, in one sentence.
        metric: The name of the main metric, UAR or R².
        explanation: What that metric measures.
        parts: Each part that has predictions, by its name.
        headline: The part that the sentence and the verdict are about.
        shortcuts: Of the headline part, and then of its matched test.
        stress: A row for each condition of the stress test. It is empty if there was none.
        caveats: Sentences that a reader needs beside the scores.
    """

    sentence: str
    verdict: Verdict
    metric: str
    explanation: str
    parts: dict[str, PartDescription]
    headline: PartDescription
    shortcuts: list[ShortcutDescription]
    stress: pd.DataFrame
    caveats: Sequence[str]

    @property
    def held_out_parts(self) -> list[PartDescription]:
        return [part for part in self.parts.values() if part.is_held_out]

    @property
    def main_parts(self) -> list[PartDescription]:
        """The parts that are shown in detail: the headline, and then any other that is held out."""
        return [self.headline, *(part for part in self.held_out_parts if part is not self.headline)]

    def score_table(self, held_out_only: bool = False) -> pd.DataFrame:
        """Return a row for each part, then for each pooling of its answers, then for each matched test."""
        parts = self.held_out_parts if held_out_only else list(self.parts.values())
        rows = [_score_row(part.title, part.clips, part.is_held_out) for part in parts]
        for part in parts:
            for level, pooled in part.pooled.items():
                rows.append(_score_row(f"{part.title}, by {level}", pooled, part.is_held_out))
        for part in parts:
            if part.matched:
                rows.append(_score_row(f"{part.title}, under matched conditions", part.matched, part.is_held_out))
        return pd.DataFrame(rows)

    def shortcut_table(self) -> pd.DataFrame:
        rows = [(shortcut.name, shortcut.score, shortcut.margin) for shortcut in self.shortcuts]
        return pd.DataFrame(rows, columns=["From", self.metric, "The model's margin"])


def describe_result(assessment: Assessment, model: str, corpus: str, caveats: Sequence[str]) -> ResultDescription:
    """Describe a judged run. `model` and `corpus` are the names by which its sentence calls them."""
    parts = {name: _describe_part(assessment, name) for name in assessment.parts}
    return ResultDescription(
        sentence=assessment.sentence(model, corpus),
        verdict=assessment.verdict,
        metric=assessment.task.metric_title,
        explanation=assessment.task.explanation,
        parts=parts,
        headline=parts[assessment.headline_part],
        shortcuts=_describe_shortcuts(assessment),
        stress=stress_table(assessment),
        caveats=caveats,
    )


def describe_screening(screening: ScreeningScores) -> list[ScreeningScore]:
    """Return the sensitivity, the specificity and the predictive values, with their names."""
    for_class = f"for {screening.positive}"
    at_prevalence = f"at a prevalence of {screening.prevalence:.3g}"
    ppv = screening.positive_predictive_value
    npv = screening.negative_predictive_value
    return [
        ScreeningScore("Sensitivity", f"Sensitivity {for_class}", screening.sensitivity, for_class),
        ScreeningScore("Specificity", "Specificity", screening.specificity),
        ScreeningScore("PPV", f"Positive predictive value {at_prevalence}", ppv, at_prevalence),
        ScreeningScore("NPV", f"Negative predictive value {at_prevalence}", npv),
    ]


def score_columns(scores: Scores) -> dict[str, object]:
    """Return the scores of held-out predictions as a table's row, as a run's report has them."""
    return ScoreSet(scores).columns()


def class_table(scores: ClassificationScores) -> pd.DataFrame:
    """Return a row of scores for each class. Its recall and its AUC have intervals."""
    table = scores.per_class.assign(
        recall=pd.Series({name: scores.recall(name) for name in scores.classes}),
        auc=pd.Series({name: scores.auc([name]) for name in scores.classes}),
    )
    return table.reset_index(names="class").rename(columns=str.capitalize).rename(columns={"Auc": "AUC"})


def stress_table(assessment: Assessment) -> pd.DataFrame:
    """Return a row for each condition of the stress test. The table is empty if the run had none."""
    rows = [
        {
            "With": CONDITIONS[stressed.condition],
            "Clips": len(stressed.scores.predictions),
            assessment.task.metric_title: "{:.3f} ({:.2f} to {:.2f})".format(*stressed.scores.score),
            "No cry": f"{stressed.no_cry_share:.0%}",
            "Change": "{:+.3f} ({:+.2f} to {:+.2f})".format(*stressed.change),
        }
        for stressed in assessment.stress
    ]
    return pd.DataFrame(rows)


def format_p_value(p_value: float) -> str:
    """Return 'p = 0.012', or 'p < 0.001'."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def _describe_part(assessment: Assessment, name: str) -> PartDescription:
    is_held_out = name in assessment.held_out
    check = assessment.checks.get(name)
    return PartDescription(
        name=name,
        is_held_out=is_held_out,
        clips=ScoreSet(assessment.parts[name]),
        p_value=assessment.p_value(name) if is_held_out else None,
        corrected=assessment.corrected if name == "cv" else None,
        matched=ScoreSet(check.matched) if check and check.matched else None,
        pooled={level: ScoreSet(scores) for (part, level), scores in assessment.pooled.items() if part == name},
        screening=assessment.screening.get(name),
    )


def _describe_shortcuts(assessment: Assessment) -> list[ShortcutDescription]:
    named = [(shortcut.name, shortcut) for shortcut in assessment.shortcuts]
    if assessment.matched:
        after_matching = ConfoundCheck(assessment.matched).shortcuts
        named += [(f"{shortcut.name}, after matching", shortcut) for shortcut in after_matching]
    return [ShortcutDescription(name, shortcut.scores.score, shortcut.margin) for name, shortcut in named]


def _score_row(title: str, score_set: ScoreSet, with_interval: bool) -> dict[str, object]:
    scores = score_set.scores
    sizes = {"Part": title, "Rows": len(scores.predictions), "Subjects": scores.subjects or "unknown"}
    return sizes | score_set.columns(with_interval)
