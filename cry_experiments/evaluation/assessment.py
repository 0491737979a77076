"""What a table of predictions lets a run claim."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from cry_experiments.evaluation.confounds import Shortcut, shortcuts_of
from cry_experiments.evaluation.findings import FEW_SUBJECTS
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.predictions import ANY_FEATURE, PARTS, classes_of, part_of
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.task import Task, by_recording, task_of
from cry_experiments.splitting.folds import SplitKind
from cry_experiments.text import count, some

Verdict = Literal["above_chance", "chance", "confounded", "unverified", "leaky"]

MEANINGS: dict[Verdict, str] = {
    "above_chance": "above chance on unseen subjects",
    "chance": "not shown to be above chance on unseen subjects",
    "confounded": "confounded, because the label can be told as well without the cry",
    "unverified": "unverified, because without subjects one infant may be on both sides",
    "leaky": "inflated, because the same subjects are on both sides",
}


@dataclass(frozen=True)
class Assessment:
    predictions: pd.DataFrame
    split: SplitKind
    corrected: Estimate | None = None
    """The cross-validated UAR corrected for selection, if this is the best of many."""
    doubt: str | None = None
    """Why the subject ids may not keep infants apart."""

    @property
    def task(self) -> Task:
        return task_of(self.predictions)

    @cached_property
    def parts(self) -> dict[str, Scores]:
        present = set(self.predictions["part"])
        return {part: self.task.scores(part_of(self.predictions, part)) for part in PARTS if part in present}

    @cached_property
    def recordings(self) -> dict[str, Scores]:
        """The held-out parts again, with one answer for each recording, if their clips are segments."""
        held_out = [part for part in ("cv", "test") if part in self.parts and "file" in self.predictions]
        answers = {part: by_recording(self.parts[part].predictions) for part in held_out}
        return {part: self.task.scores(own) for part, own in answers.items() if own["label"].nunique() > 1}

    @property
    def headline_part(self) -> str:
        """`train` only where a model is trained further on subjects that it knows, so that none can be held out."""
        return next(part for part in ("test", "cv", "train") if part in self.parts)

    @property
    def headline(self) -> Scores:
        return self.parts[self.headline_part]

    @property
    def verdict(self) -> Verdict:
        if self.split != "subject" or self.headline_part == "train" or self.doubt:
            return "leaky" if self.split == "clip" and self.predictions["subject"].all() else "unverified"
        deciding = self.corrected if self.corrected and self.headline_part == "cv" else self.headline.uar
        if deciding.low <= self.headline.chance:
            return "chance"
        return "confounded" if self.confounds else "above_chance"

    @cached_property
    def shortcuts(self) -> list[Shortcut]:
        return shortcuts_of(self.headline)

    @cached_property
    def confounds(self) -> list[Shortcut]:
        """The shortcuts that do about as well as the model, in the first held-out part in which any does."""
        held_out = [scores for part, scores in self.parts.items() if part in ("cv", "test")]
        learnt = [scores for scores in held_out if scores.uar.low > scores.chance]
        found = ([own for own in shortcuts_of(scores) if own.confounds] for scores in learnt)
        return next(filter(None, found), [])

    @property
    def meaning(self) -> str:
        """The verdict in words, with its cause."""
        if self.verdict == "confounded":
            causes = [own for own in self.confounds if not own.name.startswith("all ")] or self.confounds
            named = some((f"{own.title} (UAR {own.scores.uar.value:.3f})" for own in causes), 5)
            return f"{MEANINGS['confounded']}, from {named}"
        return (
            f"unverified, because {self.doubt}"
            if self.verdict == "unverified" and self.doubt
            else MEANINGS[self.verdict]
        )

    def shortcut_notes(self) -> list[str]:
        """Gives a line for each shortcut that is above chance, and that the verdict doesn't name."""
        named = {own.name for own in self.confounds} if self.verdict == "confounded" else set()
        telling = [own for own in self.shortcuts if own.above_chance and not own.name.startswith(ANY_FEATURE)]
        return [
            f"Without the cry, {own.title} gives a UAR of {own.scores.uar.value:.3f}. "
            + ("The model clearly beats that." if own.margin.low > 0 else "The model doesn't clearly beat that.")
            for own in telling
            if own.name not in named and (len(telling) == 1 or not own.name.startswith("all "))
        ]

    def metrics(self) -> dict[str, float]:
        metrics = self.corrected.metrics("corrected_uar") if self.corrected else {}
        for part, scores in self.parts.items():
            if part in ("cv", "test"):
                metrics |= scores.metrics(part)
            else:
                metrics |= {f"{part}_uar": scores.uar.value, f"{part}_accuracy": scores.accuracy}
                metrics[f"{part}_log_loss"] = scores.log_loss
        for part, scores in self.recordings.items():
            metrics |= scores.uar.metrics(f"{part}_recording_uar") | {f"{part}_recording_accuracy": scores.accuracy}
        metrics |= {f"shortcut_uar/{own.name}": own.scores.uar.value for own in self.shortcuts}
        return metrics | {"chance_uar": self.headline.chance, "majority_accuracy": self.headline.majority_accuracy}

    def sentence(self, model: str, corpus: str) -> str:
        scores = self.headline
        if self.headline_part == "train":
            return f"{model} was trained further on {corpus}. It knows the subjects already, so it has no score."
        noun = "segment" if "file" in self.predictions else "clip"
        clips = count(len(scores.predictions), f"test {noun}" if self.headline_part == "test" else noun)
        subjects = f" from {count(scores.subjects, 'subject')}" if scores.subjects else ""
        corrected = f", cross-validated and corrected for selection {self.corrected}" if self.corrected else ""
        return (
            f"On {clips}{subjects} of {corpus}, {model} has a UAR of {scores.uar}{corrected}, "
            f"where chance is {scores.chance:.3f}: {self.meaning}."
        )

    def summary(self) -> dict[str, object]:
        """The headline as a row of a report's table."""
        scores = self.headline
        row = {
            "UAR": f"{scores.uar.value:.3f} ({scores.uar.low:.2f} to {scores.uar.high:.2f})",
            "Chance": scores.chance,
            "Accuracy": scores.accuracy,
            "Majority class": scores.majority_accuracy,
            "Classes answered": scores.predictions["predicted"].nunique(),
        }
        return row | ({"Train accuracy": self.parts["train"].accuracy} if "train" in self.parts else {})

    def notes(self) -> list[str]:
        scores, notes = self.headline, self.shortcut_notes()
        if answer := scores.only_answer:
            notes.append(f"Each fit answers a single class for every clip: {answer}.")
        elif "train" in self.parts and (answer := self.parts["train"].only_answer):
            notes.append(f"The final fit answers a single class for every clip: {answer}.")
        fewest = scores.per_class["subjects"].min()
        if self.verdict == "chance" and fewest < FEW_SUBJECTS and scores.uar.value > scores.chance:
            notes.append(f"A class is scored on only {count(fewest, 'subject')}, which makes the interval wide.")
        if self.headline_part == "test" and (
            absent := [n for n in classes_of(self.predictions) if n not in scores.classes]
        ):
            notes.append(f"No test clip is of {some(absent)}, so UAR and chance are over the other classes.")
        return notes


def doubts(assessments: Iterable[Assessment]) -> list[str]:
    """Gives one note for each verdict that casts doubt on any of these scores."""
    meanings = {own.verdict: own.meaning for own in assessments if own.verdict not in ("above_chance", "chance")}
    return [
        f"{'Some of these' if verdict == 'confounded' else 'These'} scores are {meaning}."
        for verdict, meaning in meanings.items()
    ]
