"""The report of one scored run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.pages import render
from cry_experiments.evaluation.plots import confusion_plot, curves_plot, importance_plot, roc_plot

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

    def overview(self) -> pd.DataFrame:
        rows = [
            {
                "Part": PART_TITLES[part],
                "Clips": len(scores.predictions),
                "Subjects": scores.subjects or "unknown",
                "UAR": scores.uar if part in ("cv", "test") else scores.uar.value,
                "Chance": scores.chance,
                "Accuracy": scores.accuracy,
                "Majority class": scores.majority_accuracy,
            }
            for part, scores in self.assessment.parts.items()
        ]
        return pd.DataFrame(rows)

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
            parts=parts,
            curves=curves_plot(self.curves, self.fold_curves) if len(self.curves) > 1 else None,
            last_metrics=self.curves if len(self.curves) else None,
            importances=None if self.importances is None else importance_plot(self.importances),
            config=self.config,
        )
