"""The report of `cry select`: each classifier with each selector, and what the selectors kept."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.evaluation.correction import compute_correction
from cry_experiments.evaluation.feature_names import FEATURE_GROUPS, feature_group_of
from cry_experiments.evaluation.intervals import Estimate, SubjectCounts, difference_interval
from cry_experiments.reports.pages import Section, render_page
from cry_experiments.reports.plots import GREY, canvas, render_figure

ALL_FEATURES = "none"
"""The selector that keeps every feature, against which the others are compared."""


class Pairing(NamedTuple):
    """A classifier and a selector, by name."""

    model: str
    selector: str


@dataclass(frozen=True)
class SelectionReport:
    """The scores of all pairings and the selectors' choices, as tables, a plot and a page.

    Attributes:
        counts: Each pairing's cross-validated counts by subject, from which its score and intervals come.
        kept: For each selector, the columns that it kept in each fold.
        notes: What a reader should know about the corpus and the scores.
        clip_counts: If `counts` are of pooled subjects, those of the single clips.
    """

    corpus: str
    feature_names: Sequence[str]
    counts: Mapping[Pairing, SubjectCounts]
    kept: Mapping[str, Sequence[np.ndarray]]
    notes: list[str]
    clip_counts: Mapping[Pairing, SubjectCounts] | None = None

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each pairing, with its UAR and its paired difference from the same classifier on all features."""
        rows = []
        for pairing, counts in self.counts.items():
            difference = difference_interval(counts, self.counts[Pairing(pairing.model, ALL_FEATURES)])
            scores = counts.interval().metrics(self._score_column)
            if self.clip_counts:
                scores |= self.clip_counts[pairing].interval().metrics("cv_uar")
            rows.append(pairing._asdict() | scores | difference.metrics("difference"))
        return pd.DataFrame(rows)

    @property
    def _score_column(self) -> str:
        return "cv_subject_uar" if self.clip_counts else "cv_uar"

    @cached_property
    def shares(self) -> pd.DataFrame:
        """For each feature and selector, the share of the folds that kept it."""
        columns = {}
        for selector, kept_by_fold in self.kept.items():
            times_kept = np.bincount(np.concatenate(kept_by_fold), minlength=len(self.feature_names))
            columns[selector] = times_kept / len(kept_by_fold)
        return pd.DataFrame(columns, pd.Index(self.feature_names, name="feature"))

    @property
    def best(self) -> Pairing:
        return max(self.counts, key=lambda pairing: self.counts[pairing].score)

    @cached_property
    def corrected(self) -> Estimate:
        """The best score, corrected for its choice."""
        counts = self.counts[self.best]
        rivals = [rival for pairing, rival in self.counts.items() if pairing != self.best]
        return compute_correction(counts, rivals).interval(counts)

    @property
    def sentence(self) -> str:
        best = self.best
        counts = self.counts[best]
        features = "on all features" if best.selector == ALL_FEATURES else f"with {best.selector}"
        score = f"a UAR{' by subject' if self.clip_counts else ''} of {counts.score:.3f}"
        return (
            f"On {self.corpus} the best of {len(self.counts)} is {best.model} {features}: {score}, "
            f"or {self.corrected} corrected for that choice, where chance is {1 / counts.clips.shape[1]:.3f}."
        )

    def choices(self) -> pd.DataFrame:
        """Return a row for each selector: how many features it kept, how stably, and each feature group's share."""
        kept_by_group = self.shares.groupby(feature_group_of).sum()
        present_groups = [name for name in FEATURE_GROUPS if name in kept_by_group.index]
        group_shares = (kept_by_group / kept_by_group.sum()).loc[present_groups]

        rows = {}
        for selector, shares in self.shares.items():
            stability = compute_stability(shares.to_numpy(), len(self.kept[selector]))
            rows[selector] = {"kept": round(shares.sum()), "stability": stability} | dict(group_shares[selector])
        return pd.DataFrame.from_dict(rows, orient="index").reset_index(names="selector")

    def display_scores(self, separator: str = " ") -> pd.DataFrame:
        """Return the scores as text, with a row for each selector and a column for each classifier."""
        cells: dict[str, dict[str, str]] = {}
        for row in self.scores.itertuples():
            cell = f"{getattr(row, self._score_column):.3f}"
            if row.selector != ALL_FEATURES:
                cell += f"{separator}({row.difference_low:+.2f} to {row.difference_high:+.2f})"
            cells.setdefault(row.model, {})[row.selector] = cell
        return pd.DataFrame(cells).reset_index(names="selector")

    def display_choices(self) -> pd.DataFrame:
        """Return `choices` with its shares and its stability as text."""
        table = self.choices()
        percentages = {name: table[name].map("{:.0%}".format) for name in table.columns.intersection(FEATURE_GROUPS)}
        stability = table["stability"].map("{:z.2f}".format).replace("nan", "–")
        return table.assign(**percentages, stability=stability)

    def plot(self) -> bytes:
        """Return a PNG of each selector's difference from all features, with a panel for each classifier."""
        by_model = self.scores[self.scores["selector"] != ALL_FEATURES].groupby("model", sort=False)
        with canvas(1.5 + 2 * len(by_model), 1.2 + 0.3 * len(self.kept)) as figure:
            panels = figure.subplots(1, len(by_model), sharex=True, sharey=True, squeeze=False).flat
            for axes, (model, rows) in zip(panels, by_model, strict=True):
                axes.hlines(rows["selector"], rows["difference_low"], rows["difference_high"])
                axes.plot(rows["difference"], rows["selector"], "o")
                axes.axvline(0, color=GREY, linestyle=":")
                axes.set(title=model, ylim=(len(rows) - 0.5, -0.5))
            figure.supxlabel("UAR less that on all features, with its paired 95% interval", fontsize=9)
            return render_figure(figure)

    def html(self) -> str:
        sections = [
            Section(
                "Each classifier with each selector",
                "Cross-validated UAR. In brackets, the 95% interval of its paired difference from all features.",
                self.display_scores(),
                [self.plot()],
            ),
            Section(
                "What the selectors kept",
                "The number of features and their families' shares are means over the folds. "
                "Stability is 1 if every fold keeps the same features, and about 0 for a random choice.",
                self.display_choices(),
            ),
        ]
        return render_page(f"Feature selection on {self.corpus}", self.sentence, self.notes, sections)


def compute_stability(shares: np.ndarray, folds: int) -> float:
    """Return the stability index of Nogueira, Sechidis and Brown (2018), from each feature's share of the folds.

    It is NaN for one fold, or where all features are kept.
    """
    variance_by_chance = shares.mean() * (1 - shares.mean())
    if folds <= 1 or not variance_by_chance:
        return np.nan
    return 1 - folds / (folds - 1) * np.mean(shares * (1 - shares)) / variance_by_chance
