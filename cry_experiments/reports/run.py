"""The report of one scored run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import Scores
from cry_experiments.reports.pages import render
from cry_experiments.reports.plots import confusion_plot, curves_plot, importance_plot, roc_plot, search_plot
from cry_experiments.reports.terminal import Headline, Summary

PART_TITLES = {"test": "Test part", "cv": "Cross-validation", "validation": "Validation rows", "train": "Training rows"}


@dataclass(frozen=True)
class Report:
    model: str
    corpus: str
    assessment: Assessment
    notes: list[str]
    config: str
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    fold_curves: Mapping[int, pd.DataFrame] = field(default_factory=dict)
    importances: pd.Series | None = None
    search: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The final fit's selector, by generation."""
    front: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def title(self) -> str:
        return f"{self.model} on {self.corpus}"

    @property
    def sentence(self) -> str:
        return self.assessment.sentence(self.model, self.corpus)

    @cached_property
    def confusion_plots(self) -> dict[str, bytes]:
        """For each held-out part, the headline first."""
        return {
            part: confusion_plot(self.assessment.parts[part], f"{self.title}: {PART_TITLES[part].lower()}")
            for part in dict.fromkeys((self.assessment.headline_part, "test", "cv"))
            if part in self.assessment.parts
        }

    def summary(self) -> Summary:
        assessment = self.assessment
        yield Headline(f"\n{self.sentence}")
        yield f"{assessment.task.explanation}\n"
        for part in reversed(self.confusion_plots):  # the headline last, above its classes
            scores = assessment.parts[part]
            yield PART_TITLES[part]
            yield f"  UAR       {scores.uar} against chance {scores.chance:.3f}"
            yield f"  Accuracy  {scores.accuracy:.3f} against the majority class {scores.majority_accuracy:.3f}"
            if whole := assessment.recordings.get(part):
                yield f"  By recording, of which there are {len(whole.predictions):,}: UAR {whole.uar}"
        per_class = assessment.headline.per_class[["clips", "subjects", "recall"]]
        yield per_class.reset_index(names="class").rename(columns=str.capitalize)
        yield from self.notes
        yield f"Verdict: {assessment.verdict}"

    def overview(self) -> pd.DataFrame:
        titled = [(PART_TITLES[part], part, scores) for part, scores in self.assessment.parts.items()]
        titled += [
            (f"{PART_TITLES[part]}, by recording", part, own) for part, own in self.assessment.recordings.items()
        ]
        rows = [
            {
                "Part": title,
                "Clips": len(scores.predictions),
                "Subjects": scores.subjects or "unknown",
                "UAR": scores.uar if part in ("cv", "test") else scores.uar.value,
                "Chance": scores.chance,
                "Accuracy": scores.accuracy,
                "Majority class": scores.majority_accuracy,
            }
            for title, part, scores in titled
        ]
        return pd.DataFrame(rows)

    def shortcut_table(self) -> pd.DataFrame:
        rows = [(own.name, own.scores.uar, own.margin) for own in self.assessment.shortcuts]
        return pd.DataFrame(rows, columns=["From", "UAR", "The model's margin"])

    def confusion_tables(self) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """For each part, and for all rows that the final fit answered: the counts with their margins, and the rates."""
        parts, predictions = self.assessment.parts, self.assessment.predictions
        shown = {title: parts[part] for part, title in PART_TITLES.items() if part in parts}
        if "train" in parts and parts.keys() & {"validation", "test"}:
            shown["All rows, by the final fit"] = Scores(predictions[predictions["part"] != "cv"])
        return {
            title: (_with_margins(scores), scores.rates.map(_percent).reset_index(names="class"))
            for title, scores in shown.items()
        }

    def html(self) -> str:
        parts = [
            {
                "title": PART_TITLES[part],
                "per_class": self.assessment.parts[part].per_class.reset_index(names="class"),
                "confusion": confusion,
                "roc": roc_plot(self.assessment.parts[part]),
            }
            for part, confusion in self.confusion_plots.items()
        ]
        return render(
            "run",
            title=self.title,
            sentence=self.sentence,
            verdict=self.assessment.verdict,
            notes=self.notes,
            overview=self.overview(),
            shortcuts=self.shortcut_table(),
            parts=parts,
            confusion_tables=self.confusion_tables(),
            search=search_plot(self.search) if len(self.search) else None,
            front=self.front.astype({"connections": int, "features": int}) if len(self.front) else None,
            curves=curves_plot(self.curves, self.fold_curves) if len(self.curves) > 1 else None,
            last_metrics=self.curves if len(self.curves) else None,
            importances=None if self.importances is None else importance_plot(self.importances),
            config=self.config,
        )


def _with_margins(scores: Scores) -> pd.DataFrame:
    counts = scores.confusion
    recalls, precisions = scores.per_class["recall"].map(_percent), scores.rates["precision"].reindex(counts.columns)
    rows = [[name, *row, sum(row), recalls[name]] for name, *row in counts.itertuples(name=None)]
    rows.append(["Answered", *counts.sum(), len(scores.predictions), ""])
    rows.append(["Precision", *precisions.map(_percent), "", f"{_percent(scores.accuracy)} right"])
    return pd.DataFrame(rows, columns=["True \\ answered", *counts.columns, "Clips", "Recall"])


def _percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{share:.2%}"
