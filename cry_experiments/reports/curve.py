"""The report of `cry curve`: a score against the number of training subjects, and how many subjects are needed."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.ticker import MaxNLocator

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.reports.pages import Section, render_page
from cry_experiments.reports.plots import BLUE, GREY, canvas, format_label, render_figure

Unit = Literal["subject", "recording"]
_MAX_SUBJECTS = 10**9


@dataclass(frozen=True)
class CurvePoint:
    """The scores at one training size.

    Attributes:
        subjects: How many subjects a fit trains on, as a mean over the fits.
        clips: How many clips it trains on, likewise.
        repeats: The cross-validation of each random draw of that many subjects.
    """

    subjects: int
    clips: int
    repeats: Sequence[Assessment]

    @cached_property
    def scores(self) -> list[Estimate]:
        return [assessment.headline.score for assessment in self.repeats]

    @property
    def score(self) -> Estimate:
        """The score and the ends of its interval, each as a mean over the repeats."""
        return Estimate(*np.mean(self.scores, axis=0).tolist())

    def metrics(self, prefix: str) -> dict[str, float]:
        """Return the score under its name, and also that by clip if it is by subject."""
        by_clip = replace(self, repeats=[assessment.by_clip for assessment in self.repeats])
        metrics: dict[str, float] = {}
        for point in (self, by_clip):
            metrics |= point.score.metrics(f"{prefix}_{point.repeats[0].score_name}")
        return metrics


@dataclass(frozen=True)
class CurveReport:
    """A learning curve, as sentences, a table, a plot and a page.

    Attributes:
        title: The model and the corpus.
        points: From the smallest training size to the one that trains on all.
        unit: What the points count: subjects, or recordings if the split doesn't go by subject.
        target_width: The width of the 95% interval that the user aims for.
    """

    title: str
    points: Sequence[CurvePoint]
    unit: Unit
    target_width: float

    @property
    def assessment(self) -> Assessment:
        """The assessment of the last point, which is the usual cross-validation."""
        return self.points[-1].repeats[0]

    @property
    def has_subjects(self) -> bool:
        """Whether every clip names its subject. The interval then rests on subjects, however the clips were split."""
        return bool(self.assessment.predictions["subject"].all())

    @property
    def scored_unit(self) -> Unit:
        return "subject" if self.has_subjects else "recording"

    @property
    def n_scored(self) -> int:
        """How many subjects or recordings the interval rests on."""
        column = "subject" if self.has_subjects else "group"
        return int(self.assessment.predictions[column].nunique())

    @property
    def width(self) -> float:
        """The width of the last point's interval."""
        return self.points[-1].score.high - self.points[-1].score.low

    @cached_property
    def needed(self) -> int | None:
        """How many scored subjects would give an interval of the target width. None if there is no width to go by."""
        if not 0 < self.width < math.inf:
            return None
        counts = self.assessment.headline.counts

        def is_enough(subjects: int) -> bool:
            interval = counts.interval(growth=subjects / self.n_scored)
            return interval.high - interval.low <= self.target_width

        return bisect_left(range(_MAX_SUBJECTS), True, lo=2, key=is_enough)

    @property
    def sentence(self) -> str:
        first = self.points[0]
        last = self.points[-1]
        return (
            f"The {self.assessment.score_title} of {self.title} goes from {first.score.value:.3f} with "
            f"{count_noun(first.subjects, f'training {self.unit}')} to {last.score} with {last.subjects:,}, "
            f"where chance is {self.assessment.headline.chance:.3f}: {self.assessment.meaning}."
        )

    @property
    def sample_size(self) -> str:
        """Sentences on how wide the interval is, and on how many subjects the target width would need."""
        unit = self.scored_unit
        now = f"With {count_noun(self.n_scored, unit)} scored, the 95% interval is {self.width:.3f} wide."
        if self.needed is None:
            return f"{now} Nothing follows from that about other numbers of {unit}s."
        if self.needed <= self.n_scored:
            return f"{now} That is within the {self.target_width:g} that you aim for."
        return (
            f"{now} A width of {self.target_width:g} would need about {count_noun(self.needed, unit)} to be scored. "
            f"That assumes that new {unit}s are like these in their labels, their numbers of clips and how much they "
            "differ, and that the score stays where it is."
        )

    def table(self) -> pd.DataFrame:
        """Return the table of `curve.csv`, with a row for each point."""
        rows = [
            {
                f"training_{self.unit}s": point.subjects,
                "training_clips": point.clips,
                "repeats": len(point.repeats),
                **point.metrics("cv"),
            }
            for point in self.points
        ]
        return pd.DataFrame(rows)

    def display_table(self) -> pd.DataFrame:
        """Return the same table for a reader, with each score and its interval as text."""
        rows = [(point.subjects, point.clips, len(point.repeats), str(point.score)) for point in self.points]
        titles = [f"Training {self.unit}s", "Clips", "Repeats", self.assessment.score_title]
        return pd.DataFrame(rows, columns=titles)

    def plot(self) -> bytes:
        """Return a PNG of the curve, with its interval and a dot for each repeat."""
        sizes = [point.subjects for point in self.points]
        values, lows, highs = zip(*(point.score for point in self.points), strict=True)
        repeat_sizes = [point.subjects for point in self.points for _ in point.scores]
        repeat_values = [score.value for point in self.points for score in point.scores]
        with canvas(7.5, 3.8) as figure:
            axes = figure.subplots()
            axes.plot(sizes, values, "o-", color=BLUE, label="mean of the repeats")
            axes.plot(repeat_sizes, repeat_values, ".", color=BLUE, alpha=0.4, label="one repeat")
            axes.fill_between(sizes, lows, highs, color=BLUE, alpha=0.12, linewidth=0, label="95% interval")
            axes.axhline(self.assessment.headline.chance, color=GREY, linestyle=":", label="chance")
            axes.set(xlabel=f"Training {self.unit}s", ylabel=f"Cross-validated {self.assessment.score_title}")
            axes.set(title=format_label(self.title, 70), xlim=(0, None))
            axes.xaxis.set_major_locator(MaxNLocator(integer=True))
            axes.legend(loc="center left", bbox_to_anchor=(1, 0.5))
            return render_figure(figure)

    def html(self, notes: Sequence[str]) -> str:
        heading = f"The score against the number of training {self.unit}s"
        method = (
            f"All points are scored on the same clips. Each fold trains on a random subset of its {self.unit}s "
            "that holds the smaller subsets, and each repeat draws anew. A point's score and interval are means over "
            "its repeats. The last point is the usual cross-validation."
        )
        sections = [
            Section(heading, method, self.display_table(), [self.plot()]),
            Section(f"How many {self.scored_unit}s are needed", self.sample_size),
        ]
        return render_page(f"Learning curve: {self.title}", self.sentence, notes, sections)
