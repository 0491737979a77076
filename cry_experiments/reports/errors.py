"""Who and what a model gets wrong: its scores by subject, and its worst errors by clip."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.breakdowns import find_worst_errors, score_by_subject
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.reports.pages import Section
from cry_experiments.reports.plots import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PURPLE,
    RED,
    ImageFormat,
    canvas,
    format_label,
    render_figure,
)

_MAX_SUBJECTS_SHOWN = 40
_MAX_ERRORS_SHOWN = 20
_CLASS_MARKERS = (("v", ORANGE), ("^", GREEN), ("s", PURPLE), ("D", RED))


@dataclass(frozen=True)
class ErrorReport:
    """The tables, plot and words for the errors in the `scores` of held-out clips."""

    scores: Scores
    heading: str = "by subject"
    """What follows the score's name. A run that pools each subject's clips has another use for "by subject"."""

    @cached_property
    def subjects(self) -> pd.DataFrame:
        """A row for each known subject, the worst first."""
        return score_by_subject(self.scores)

    @cached_property
    def errors(self) -> pd.DataFrame:
        """A row for each clip with a wrong answer, the worst first."""
        return find_worst_errors(self.scores)

    @property
    def sentence(self) -> str:
        """Which subjects do worst, in words."""
        subjects = self.subjects
        if subjects.empty:
            return "The subjects are unknown, so there are no scores by subject."
        wrong = subjects[subjects["errors"] > 0] if self._is_classification else subjects
        if wrong.empty:
            return "No subject has a clip with a wrong answer."

        worst = [
            f"{row.subject} {getattr(row, self._metric):.2f} ({count_noun(row.clips, 'clip')})"
            for row in wrong[:3].itertuples()
        ]
        sentences = [f"{self._metric_title} {self.heading}, the worst: {', '.join(worst)}."]

        # Where subjects lack classes, a model that knows only the commonest would have a perfect median.
        if subjects.filter(regex="^recall/").notna().all(axis=None):
            median = subjects[self._metric].median()
            sentences.append(f"The median of {count_noun(len(subjects), 'subject')} is {median:.2f}.")
        if self._is_classification:
            all_wrong = int((subjects["uar"] == 0).sum())
            if all_wrong > len(worst):
                sentences.append(f"{all_wrong:,} of {len(subjects):,} have no right answer.")
        return " ".join(sentences)

    def sections(self, part_title: str) -> list[Section]:
        """Return the report's sections on subjects and on errors."""
        return [self._subject_section(part_title), self._error_section(part_title)]

    def subject_table(self, max_rows: int | None = _MAX_SUBJECTS_SHOWN) -> pd.DataFrame:
        """Return the worst `subjects` with headings to print, and without the columns for single classes."""
        columns = [name for name in self.subjects if "/" not in name]
        headings = {name: name.replace("_", " ").capitalize() for name in columns}
        headings |= {self._metric: self._metric_title, "label": "Mean label", "predicted": "Mean answer"}
        return self.subjects[columns][:max_rows].rename(columns=headings)

    def error_table(self) -> pd.DataFrame:
        """Return the worst `errors` with headings to print."""
        table = self.errors[:_MAX_ERRORS_SHOWN]
        if self.subjects.empty:
            table = table.drop(columns="subject")
        return table.rename(columns=str.capitalize)

    def plot_subjects(self, image_format: ImageFormat = "png") -> bytes:
        """Draw each subject's score, the worst first. If they are few, add their names and their classes' recalls."""
        subjects = self.subjects
        positions = np.arange(1, len(subjects) + 1)
        are_few = len(subjects) <= _MAX_SUBJECTS_SHOWN
        recalls = subjects.filter(regex="^recall/")
        sizes = 8 + 60 * subjects["clips"] / subjects["clips"].max()
        if not are_few:
            sizes = sizes * 0.5

        with canvas(9, 3.6) as figure:
            axes = figure.subplots()
            dots = axes.scatter(positions, subjects[self._metric], sizes, BLUE, linewidths=0, zorder=3)
            of_all = self.scores.score.value if self._is_classification else self.scores.brief_metrics()["mae"]
            overall = axes.axhline(of_all, color=GREY)
            legend = {f"{self._metric_title} (larger: more clips)": dots, "all clips": overall}
            if are_few and len(recalls.columns) <= len(_CLASS_MARKERS):
                for (column, recall), (marker, colour) in zip(recalls.items(), _CLASS_MARKERS, strict=False):
                    marks = axes.plot(positions, recall, marker, color=colour, markerfacecolor="none", markersize=5)[0]
                    legend[f"recall of {format_label(column.removeprefix('recall/'), 20)}"] = marks
            if are_few:
                axes.set_xticks(positions, [format_label(name, 14) for name in subjects["subject"]], rotation=90)

            limits = (-0.04, 1.04) if self._is_classification else 0
            axes.set(xlabel="Subjects, the worst first", ylabel=self._metric_title, ylim=limits)
            figure.legend(legend.values(), legend, loc="outside upper center", ncols=4)
            return render_figure(figure, image_format)

    @property
    def _is_classification(self) -> bool:
        return isinstance(self.scores, ClassificationScores)

    @property
    def _metric(self) -> str:
        """The column that subjects are ranked by."""
        return "uar" if self._is_classification else "mae"

    @property
    def _metric_title(self) -> str:
        return "UAR" if self._is_classification else "Mean error"

    def _subject_section(self, part_title: str) -> Section:
        if self.subjects.empty:
            return Section("By subject", self.sentence)

        sentences = [f"{part_title}. {self.sentence}"]
        if self._is_classification:
            sentences.append(
                "A subject's UAR is over the classes that it has, so with one class it is no more than that class's "
                "recall."
            )
        sentences.append("A score on a few clips is rough.")
        without_subject = int((self.scores.predictions["subject"] == "").sum())
        if without_subject:
            sentences.append(f"Left out for want of a subject: {count_noun(without_subject, 'clip')}.")
        if len(self.subjects) > _MAX_SUBJECTS_SHOWN:
            sentences.append(f"The table has the worst {_MAX_SUBJECTS_SHOWN}, and subjects.csv all.")
        return Section("By subject", " ".join(sentences), self.subject_table(), [self.plot_subjects()])

    def _error_section(self, part_title: str) -> Section:
        table = self.error_table()
        if not self._is_classification:
            return Section("The largest errors", f"{part_title}. All answers are in errors.csv.", table)

        if len(table):
            text = (
                f"The first {len(table)} of {count_noun(len(self.errors), 'wrong answer')}; errors.csv has all. "
                "The probability is that of the answer, before calibration. Check these: a label may be wrong."
            )
        else:
            text = "No answer is wrong."
        return Section("The most confident errors", f"{part_title}. {text}", table)
