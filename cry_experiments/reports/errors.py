"""Who and what a model gets wrong: by subject, and by clip."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.breakdowns import find_worst_errors, score_by_subject
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.reports.figures import BLUE, GREY, ORANGE, ImageFormat, canvas, format_label, render_figure
from cry_experiments.reports.pages import Section

_SUBJECTS_SHOWN, _ERRORS_SHOWN = 40, 20
_CLASS_MARKS = (("v", ORANGE), ("^", "#3a9a5b"), ("s", "#8659b5"), ("D", "#b8383b"))


@dataclass(frozen=True)
class ErrorReport:
    scores: Scores
    """Of held-out clips."""

    @cached_property
    def subjects(self) -> pd.DataFrame:
        return score_by_subject(self.scores)

    @cached_property
    def errors(self) -> pd.DataFrame:
        return find_worst_errors(self.scores)

    @property
    def _of_classes(self) -> bool:
        return isinstance(self.scores, ClassificationScores)

    @property
    def _measure(self) -> tuple[str, str]:
        """Gives the column that subjects are ranked by, and its title."""
        return ("uar", "UAR") if self._of_classes else ("mae", "Mean error")

    @property
    def sentence(self) -> str:
        """Says who does worst."""
        subjects, (column, title) = self.subjects, self._measure
        if subjects.empty:
            return "The subjects are unknown, so there are no scores by subject."
        wrong = subjects[subjects["errors"] > 0] if self._of_classes else subjects
        if wrong.empty:
            return "No subject has a clip with a wrong answer."
        named = [
            f"{row.subject} {getattr(row, column):.2f} ({count_noun(row.clips, 'clip')})"
            for row in wrong[:3].itertuples()
        ]
        hopeless = int((subjects["uar"] == 0).sum()) if self._of_classes else 0
        sentences = [f"{title} by subject, the worst: {', '.join(named)}."]
        # Where subjects lack classes, a model that knows only the commonest would have a perfect median.
        if subjects.filter(regex="^recall/").notna().all(axis=None):
            sentences.append(
                f"The median of {count_noun(len(subjects), 'subject')} is {subjects[column].median():.2f}."
            )
        if hopeless > len(named):
            sentences.append(f"{hopeless:,} of {len(subjects):,} have no right answer.")
        return " ".join(sentences)

    def subject_table(self, most: int | None = _SUBJECTS_SHOWN) -> pd.DataFrame:
        table = self.subjects[[name for name in self.subjects if "/" not in name]][:most]
        titles = dict([self._measure], label="Mean label", predicted="Mean answer")
        return table.rename(columns=lambda name: titles.get(name, name.replace("_", " ").capitalize()))

    def error_table(self) -> pd.DataFrame:
        table = self.errors[:_ERRORS_SHOWN]
        return table.drop(columns=["subject"] if self.subjects.empty else []).rename(columns=str.capitalize)

    def subject_plot(self, image_format: ImageFormat = "png") -> bytes:
        subjects, (column, title) = self.subjects, self._measure
        places, named = np.arange(1, len(subjects) + 1), len(subjects) <= _SUBJECTS_SHOWN
        recalls = subjects.filter(regex="^recall/")
        with canvas(9, 3.6) as figure:
            axes = figure.subplots()
            sizes = (8 + 60 * subjects["clips"] / subjects["clips"].max()) * (1 if named else 0.5)
            dots = axes.scatter(places, subjects[column], sizes, BLUE, linewidths=0, zorder=3)
            overall = self.scores.brief_metrics()[column]
            legend = {f"{title} (larger: more clips)": dots, "all clips": axes.axhline(overall, color=GREY)}
            if named and len(recalls.columns) <= len(_CLASS_MARKS):
                for (name, own), (marker, colour) in zip(recalls.items(), _CLASS_MARKS, strict=False):
                    marks = axes.plot(places, own, marker, color=colour, markerfacecolor="none", markersize=5)[0]
                    legend[f"recall of {format_label(name.removeprefix('recall/'), 20)}"] = marks
            if named:
                axes.set_xticks(places, [format_label(name, 14) for name in subjects["subject"]], rotation=90)
            axes.set(xlabel="Subjects, the worst first", ylabel=title, ylim=(-0.04, 1.04) if self._of_classes else 0)
            figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
            return render_figure(figure, image_format)

    def sections(self, part: str) -> list[Section]:
        """`part` is the title of the part that the scores are of."""
        return [self._subject_section(part), self._error_section(part)]

    def _subject_section(self, part: str) -> Section:
        if self.subjects.empty:
            return Section("By subject", self.sentence)
        nameless = int((self.scores.predictions["subject"] == "").sum())
        sentences = [
            f"{part}. {self.sentence}",
            "A subject's UAR is over the classes that it has, so with one class it is no more than that class's recall."
            * self._of_classes,
            "A score on a few clips is rough.",
            f"Left out for want of a subject: {count_noun(nameless, 'clip')}." * bool(nameless),
            f"The table has the worst {_SUBJECTS_SHOWN}, and subjects.csv all."
            * (len(self.subjects) > _SUBJECTS_SHOWN),
        ]
        return Section("By subject", " ".join(filter(None, sentences)), self.subject_table(), [self.subject_plot()])

    def _error_section(self, part: str) -> Section:
        table = self.error_table()
        if not self._of_classes:
            return Section("The largest errors", f"{part}. All answers are in errors.csv.", table)
        text = (
            f"{part}. The first {len(table)} of {count_noun(len(self.errors), 'wrong answer')}; errors.csv has all. The "
            "probability is that of the answer, before calibration. Check these: a label may be wrong."
        )
        return Section("The most confident errors", text if len(table) else f"{part}. No answer is wrong.", table)
