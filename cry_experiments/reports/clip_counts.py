"""How the score by subject grows with the clips that each subject gives."""

from dataclasses import dataclass
from functools import cached_property

import pandas as pd
from matplotlib.ticker import NullLocator

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.subjects import CLIP_DRAWS, score_by_clip_count
from cry_experiments.reports.description import PART_TITLES
from cry_experiments.reports.pages import Section
from cry_experiments.reports.plots import BLUE, GREY, ImageFormat, canvas, render_figure


@dataclass(frozen=True)
class ClipCountReport:
    """The table, plot and words for an assessment by subject, in which some subject has several clips."""

    assessment: Assessment

    @cached_property
    def scores(self) -> pd.DataFrame:
        """A row for each number of clips, as `score_by_clip_count` gives it."""
        return score_by_clip_count(self.assessment.by_clip.headline.predictions)

    @property
    def sentence(self) -> str:
        first = self.scores.iloc[0]
        last = self.scores.iloc[-1]
        without = ", without the threshold," if "threshold" in self.assessment.predictions else ""
        return (
            f"{self._metric} by subject{without} is {first.score:z.3f} from one clip each, and {last.score:z.3f} "
            f"from all, which are up to {count_noun(int(last.clips), 'clip')}."
        )

    def table(self) -> pd.DataFrame:
        """Return the scores with headings to print."""
        rows = [(row.clips, row.subjects, Estimate(row.score, row.low, row.high)) for row in self.scores.itertuples()]
        return pd.DataFrame(rows, columns=["Clips, at most", "Subjects with so many", self._metric])

    def plot(self, image_format: ImageFormat = "png") -> bytes:
        """Draw the score and its interval against the number of clips."""
        scores = self.scores
        with canvas(6, 3.4) as figure:
            axes = figure.subplots()
            axes.fill_between(scores["clips"], scores["low"], scores["high"], color=BLUE, alpha=0.15, linewidth=0)
            axes.plot(scores["clips"], scores["score"], "o-", color=BLUE, label="score, with its 95% interval")
            axes.axhline(self.assessment.headline.chance, color=GREY, linestyle=":", label="chance")
            axes.set(xscale="log", ylabel=f"{self._metric} by subject")
            axes.set_xlabel("Clips from each subject, at most (subjects with so many)")
            axes.set_xticks(scores["clips"], [f"{row.clips}\n({row.subjects})" for row in scores.itertuples()])
            axes.xaxis.set_minor_locator(NullLocator())
            figure.legend(loc="outside upper right", ncols=2)
            return render_figure(figure, image_format)

    def section(self) -> Section:
        text = (
            f"{PART_TITLES[self.assessment.headline_part]}. {self.sentence} Every point scores the same subjects, and "
            f"is the mean of {CLIP_DRAWS} random draws of their clips. A subject with fewer gives all that it has, so "
            "the curve also flattens where few have so many."
        )
        return Section("More clips from each subject", text, self.table(), [self.plot()])

    @property
    def _metric(self) -> str:
        return self.assessment.task.metric_title
