"""Classifiers on all features against each selector, and what the selectors kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.evaluation.correction import compute_correction
from cry_experiments.evaluation.feature_names import FEATURE_GROUPS, feature_group_of
from cry_experiments.evaluation.intervals import SubjectCounts, difference_interval
from cry_experiments.reports.figures import GREY, canvas, render_png
from cry_experiments.reports.pages import Section, render_page

ALL_FEATURES = "none"


class Pairing(NamedTuple):
    model: str
    selector: str


@dataclass(frozen=True)
class SelectionReport:
    corpus: str
    feature_names: Sequence[str]
    counts: Mapping[Pairing, SubjectCounts]
    kept: Mapping[str, Sequence[np.ndarray]]
    """For each selector, the features that it kept in each fold."""
    notes: list[str]

    @cached_property
    def scores(self) -> pd.DataFrame:
        rows = [
            pairing._asdict()
            | own.interval().metrics("cv_uar")
            | difference_interval(own, self.counts[Pairing(pairing.model, ALL_FEATURES)]).metrics("difference")
            for pairing, own in self.counts.items()
        ]
        return pd.DataFrame(rows)

    @property
    def sentence(self) -> str:
        best = max(self.counts, key=lambda pairing: self.counts[pairing].score)
        own = self.counts[best]
        corrected = compute_correction(
            own, [other for pairing, other in self.counts.items() if pairing != best]
        ).interval(own)
        features = "on all features" if best.selector == ALL_FEATURES else f"with {best.selector}"
        return (
            f"On {self.corpus} the best of {len(self.counts)} is {best.model} {features}: a UAR of {own.score:.3f}, "
            f"or {corrected} corrected for that choice, where chance is {1 / own.clips.shape[1]:.3f}."
        )

    def table(self, line_break: str = " ") -> pd.DataFrame:
        """A row for each selector, and a column for each classifier."""
        paired = f"{{cv_uar:.3f}}{line_break}({{difference_low:+.2f}} to {{difference_high:+.2f}})"
        cells: dict[str, dict[str, str]] = {}
        for row in self.scores.to_dict("records"):
            template = "{cv_uar:.3f}" if row["selector"] == ALL_FEATURES else paired
            cells.setdefault(row["model"], {})[row["selector"]] = template.format(**row)
        return pd.DataFrame(cells).reset_index(names="selector")

    @cached_property
    def shares(self) -> pd.DataFrame:
        """For each feature and selector, the share of the folds that kept it."""
        width = len(self.feature_names)
        columns = {
            name: np.bincount(np.concatenate(own), minlength=width) / len(own) for name, own in self.kept.items()
        }
        return pd.DataFrame(columns, pd.Index(self.feature_names, name="feature"))

    def choices(self) -> pd.DataFrame:
        by_family = self.shares.groupby(feature_group_of).sum()
        by_family = (by_family / by_family.sum()).loc[[name for name in FEATURE_GROUPS if name in by_family.index]]
        rows = {
            name: {"kept": round(shares.sum()), "stability": compute_stability(shares.to_numpy(), len(self.kept[name]))}
            | dict(by_family[name])
            for name, shares in self.shares.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index").reset_index(names="selector")

    def shown_choices(self) -> pd.DataFrame:
        table = self.choices()
        families = {name: table[name].map("{:.0%}".format) for name in table.columns.intersection(FEATURE_GROUPS)}
        return table.assign(**families, stability=table["stability"].map("{:z.2f}".format).replace("nan", "–"))

    def plot(self) -> bytes:
        paired = self.scores[self.scores["selector"] != ALL_FEATURES].groupby("model", sort=False)
        with canvas(1.5 + 2 * len(paired), 1.2 + 0.3 * len(self.kept)) as figure:
            panels = figure.subplots(1, len(paired), sharex=True, sharey=True, squeeze=False).flat
            for axes, (model, rows) in zip(panels, paired, strict=True):
                axes.hlines(rows["selector"], rows["difference_low"], rows["difference_high"])
                axes.plot(rows["difference"], rows["selector"], "o")
                axes.axvline(0, color=GREY, linestyle=":")
                axes.set(title=model, ylim=(len(rows) - 0.5, -0.5))
            figure.supxlabel("UAR less that on all features, with its paired 95% interval", fontsize=9)
            return render_png(figure)

    def html(self) -> str:
        sections = [
            Section(
                "Each classifier with each selector",
                "Cross-validated UAR. In brackets, the 95% interval of its paired difference from all features.",
                self.table(),
                [self.plot()],
            ),
            Section(
                "What the selectors kept",
                "The number of features and their families' shares are means over the folds. "
                "Stability is 1 if every fold keeps the same features, and about 0 for a random choice.",
                self.shown_choices(),
            ),
        ]
        return render_page(f"Feature selection on {self.corpus}", self.sentence, self.notes, sections)


def compute_stability(shares: np.ndarray, folds: int) -> float:
    """The index of Nogueira, Sechidis and Brown (2018). NaN for one fold, or where all features are kept."""
    by_chance = shares.mean() * (1 - shares.mean())
    return 1 - folds / (folds - 1) * np.mean(shares * (1 - shares)) / by_chance if folds > 1 and by_chance else np.nan
