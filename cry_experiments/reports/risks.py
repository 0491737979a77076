"""A paper's calibration and decision curve, for the model of the sound and for any models of the covariates."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.calibration import apply_temperature
from cry_experiments.evaluation.ensembles import fit_fold_temperatures
from cry_experiments.evaluation.predictions import training_shares_of
from cry_experiments.evaluation.risks import Risks, calibration_line, net_benefit, reweight_classes
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.evaluation.screening import ScreeningScores, calibration_curve
from cry_experiments.reports.plots import BLUE, GREEN, GREY, ORANGE, ImageFormat, canvas, format_label, render_figure
from cry_experiments.splitting.folds import TEST

THRESHOLDS = np.arange(1, 100) / 100
_SOUND = "Sound"
_UNADJUSTED = "Sound, unadjusted"
_COVARIATES = "Covariates"
_COMBINED = "Both"
_COLOURS = {_SOUND: BLUE, _COVARIATES: ORANGE, _COMBINED: GREEN}
_MAX_CLASSES = 9
"""Of more classes, the commonest are shown."""


@dataclass(frozen=True)
class RiskReport:
    """The headline part's answers as risks, by subject where the label belongs to the subject.

    Attributes:
        is_balanced: Whether the model was trained as if the classes were equally likely. Its probabilities are then
            adjusted to the classes' shares.
    """

    assessment: Assessment
    is_balanced: bool

    @cached_property
    def classes(self) -> list[str]:
        """The class that is screened for, or else each class. A class needs rows with it and rows without."""
        if not self.assessment.task.classes or self._sound["label"].nunique() == 1:
            return []
        present = self._sound["label"].value_counts().index
        if positive := self.assessment.task.recorded.get("positive"):
            return [positive] if positive in present else []
        return [name for name in self.assessment.task.classes if name in present[:_MAX_CLASSES]]

    @cached_property
    def models(self) -> dict[str, pd.DataFrame]:
        """Each model's predictions by its title, with the probabilities adjusted to the classes' shares."""
        models = {_SOUND: self._sound}
        if added := self.assessment.added_value:
            models |= {_COVARIATES: added.covariates.predictions, _COMBINED: added.combined.predictions}
        if not self.assessment.task.classes:
            return models

        adjusted = {title: reweight_classes(rows, self._shares) for title, rows in models.items()}
        return adjusted if self.is_balanced else adjusted | {_SOUND: self._sound}

    def risk_table(self) -> pd.DataFrame:
        """Return each row's label and risks, from which the other tables follow."""
        table = self._sound.filter(["clip", "subject", "label"])
        for title, rows in self.models.items():
            for name in self.classes:
                table[f"{title}: {name}"] = rows[f"p_{name}"]
        return table

    def calibration_table(self) -> pd.DataFrame:
        """Return a row for each class and model. A regression has a row for each model, and no Brier score."""
        if not self.assessment.task.classes:
            lines = [(title, *calibration_line(rows)) for title, rows in self.models.items()]
            return pd.DataFrame(lines, columns=["Model", "Slope", "Intercept"])

        models = self.models | {_UNADJUSTED: self._sound} if self.is_balanced else self.models
        rows = []
        for name in self.classes:
            for title, predictions in models.items():
                risks = Risks(predictions, name)
                rows.append((name, title, risks.slope, risks.intercept, risks.brier_score))
        return pd.DataFrame(rows, columns=["Class", "Model", "Slope", "Intercept", "Brier score"])

    @cached_property
    def decision_table(self) -> pd.DataFrame:
        """For each class and threshold, the net benefit of acting on all, on none, and on each model's risks."""
        tables = []
        for name in self.classes:
            prevalence = self.assessment.prevalence or float((self._sound["label"] == name).mean())
            for_all = net_benefit(1, 1, THRESHOLDS, prevalence)
            table = pd.DataFrame({"Class": name, "Threshold": THRESHOLDS, "All": for_all, "None": 0.0})
            for title, rows in self.models.items():
                risks = Risks(self._at_given_prevalence(rows, name), name)
                table[title] = risks.net_benefit(THRESHOLDS, prevalence)
            tables.append(table)
        return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()

    def plot_calibration(self, image_format: ImageFormat) -> bytes:
        """Draw each class's observed share against its risk, in bins. The sound's shares have intervals."""
        with self._panels() as figure:
            for axes, name in zip(figure.axes, self.classes, strict=True):
                axes.plot([0, 1], [0, 1], color=GREY, linestyle=":", label="Perfect")
                for title, rows in self.models.items():
                    curve = calibration_curve(ScreeningScores(ClassificationScores(rows), name))
                    axes.plot(curve["probability"], curve["share"], ".-", color=_COLOURS[title], label=title)
                    if title == _SOUND:
                        axes.vlines(curve["probability"], curve["low"], curve["high"], color=BLUE, linewidth=0.6)
                axes.set(xlabel="Risk", ylabel=f"Observed share of {self.assessment.unit}s")
            return _render_with_legend(figure, image_format)

    def plot_decision_curves(self, image_format: ImageFormat) -> bytes:
        """Draw each class's net benefit against the threshold."""
        with self._panels() as figure:
            for axes, (_, rows) in zip(figure.axes, self.decision_table.groupby("Class", sort=False), strict=True):
                axes.plot(THRESHOLDS, rows["All"], color=GREY, linestyle="--", label="Act on all")
                axes.plot(THRESHOLDS, rows["None"], color=GREY, linestyle=":", label="Act on none")
                for title in self.models:
                    axes.plot(THRESHOLDS, rows[title], color=_COLOURS[title], label=title)
                highest = max(rows[["All", *self.models]].max(axis=None), 0.01)
                axes.set(xlabel="Threshold of risk", ylabel="Net benefit", ylim=(-0.25 * highest, 1.1 * highest))
            return _render_with_legend(figure, image_format)

    @cached_property
    def _sound(self) -> pd.DataFrame:
        """The headline at the temperatures that the other folds give, so that no row calibrates itself."""
        assessment = self.assessment
        rows = assessment.headline.predictions
        if not assessment.task.classes:
            return rows
        if "cv" not in assessment.parts:
            return assessment.calibrated
        temperatures = rows["fold"].fillna(TEST).map(fit_fold_temperatures(assessment.parts["cv"].predictions))
        return apply_temperature(rows, temperatures.to_numpy(float)[:, None])

    @cached_property
    def _shares(self) -> pd.Series:
        """Each class's share in training. Its share in an evaluated corpus would flatter the intercept."""
        shares = training_shares_of(self.assessment.predictions)
        if len(shares):
            return shares[shares > 0]
        scores = self.assessment.parts.get("cv", self.assessment.headline)
        return scores.predictions["label"].value_counts(normalize=True)

    def _at_given_prevalence(self, rows: pd.DataFrame, name: str) -> pd.DataFrame:
        prevalence = self.assessment.prevalence
        if not prevalence or name not in self._shares:
            return rows
        weights = pd.Series((1 - prevalence) / (1 - self._shares[name]), self._shares.index)
        weights[name] = prevalence / self._shares[name]
        return reweight_classes(rows, weights)

    @contextmanager
    def _panels(self) -> Iterator[Figure]:
        """Open a figure with a titled panel for each class."""
        columns = min(len(self.classes), 3)
        rows = math.ceil(len(self.classes) / columns)
        side = 2.5 if columns == 3 else 3.3
        with canvas(max(side * columns, 4.4), 0.5 + side * rows) as figure:
            for position, name in enumerate(self.classes, start=1):
                figure.add_subplot(rows, columns, position, title=format_label(name, 26))
            yield figure


def _render_with_legend(figure: Figure, image_format: ImageFormat) -> bytes:
    columns = 5 if len(figure.axes) > 1 else 3
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=columns)
    return render_figure(figure, image_format)
