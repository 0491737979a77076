"""What a table of predictions lets a run claim."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import pandas as pd

from cry_experiments.corpus.findings import FEW_SUBJECTS
from cry_experiments.corpus.splits import SplitKind
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.predictions import PARTS, by_recording, classes_of, part_of
from cry_experiments.evaluation.scores import Scores
from cry_experiments.text import count, some

Verdict = Literal["above_chance", "chance", "unverified", "leaky"]

MEANINGS: dict[Verdict, str] = {
    "above_chance": "above chance on unseen subjects",
    "chance": "not shown to be above chance on unseen subjects",
    "unverified": "unverified, because without subjects one infant may be on both sides",
    "leaky": "inflated, because the same subjects are on both sides",
}


@dataclass(frozen=True)
class Assessment:
    predictions: pd.DataFrame
    split: SplitKind
    corrected: Estimate | None = None
    """The cross-validated UAR corrected for selection, if this is the best of many."""

    @cached_property
    def parts(self) -> dict[str, Scores]:
        present = set(self.predictions["part"])
        return {part: Scores(part_of(self.predictions, part)) for part in PARTS if part in present}

    @cached_property
    def recordings(self) -> dict[str, Scores]:
        """The held-out parts again, with one answer for each recording, if their clips are segments."""
        held_out = [part for part in ("cv", "test") if part in self.parts and "file" in self.predictions]
        answers = {part: by_recording(self.parts[part].predictions) for part in held_out}
        return {part: Scores(own) for part, own in answers.items() if own["label"].nunique() > 1}

    @property
    def headline_part(self) -> str:
        """`train` only where a model is trained further on subjects that it knows, so that none can be held out."""
        return next(part for part in ("test", "cv", "train") if part in self.parts)

    @property
    def headline(self) -> Scores:
        return self.parts[self.headline_part]

    @property
    def verdict(self) -> Verdict:
        if self.split != "subject" or self.headline_part == "train":
            return "leaky" if self.split == "clip" and self.predictions["subject"].any() else "unverified"
        deciding = self.corrected if self.corrected and self.headline_part == "cv" else self.headline.uar
        return "above_chance" if deciding.low > self.headline.chance else "chance"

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
            f"where chance is {scores.chance:.3f}: {MEANINGS[self.verdict]}."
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
        scores, notes = self.headline, []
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
