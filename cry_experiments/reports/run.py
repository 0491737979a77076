"""The report of one scored run, and how it is shown in the terminal and as an HTML page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.intervals import Estimate
from cry_experiments.evaluation.scores import ClassificationScores, Metric
from cry_experiments.reports.clip_counts import ClipCountReport
from cry_experiments.reports.cues import cue_sections, mask_sections
from cry_experiments.reports.description import (
    PART_TITLES,
    added_value_table,
    class_table,
    format_p_value,
    score_table,
    shortcut_table,
    stress_table,
)
from cry_experiments.reports.errors import ErrorReport
from cry_experiments.reports.pages import Section, format_table, render_template
from cry_experiments.reports.plots import ImageFormat, plot_answers, plot_curves, plot_roc, plot_search
from cry_experiments.reports.screening import screening_section
from cry_experiments.reports.terminal import Headline, Summary


@dataclass(frozen=True)
class Report:
    """A scored run's result, with what its training showed besides. `summary` and `html` render it.

    Attributes:
        model, corpus: Their names, as the report calls them.
        notes: The caveats that are shown with the scores.
        config: The run's options, as YAML.
        curves: The final fit's metrics, with a row for each epoch or iteration.
        fold_curves: The same for each fold, by its number.
        importances: Each feature's share of the influence on the final fit, if the model can tell.
        effects: How single features differ with the label.
        libraries: Those that the features and the model need.
        search: The progress of the final fit's selector, with a row for each generation.
        front: The candidates that this selector ended with, the chosen one first.
        masks: A TabNet's mean attention, by step, class and feature.
    """

    model: str
    corpus: str
    assessment: Assessment
    notes: list[str]
    config: str
    curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    fold_curves: Mapping[int, pd.DataFrame] = field(default_factory=dict)
    importances: pd.Series | None = None
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    libraries: tuple[str, ...] = ()
    search: pd.DataFrame = field(default_factory=pd.DataFrame)
    front: pd.DataFrame = field(default_factory=pd.DataFrame)
    masks: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def title(self) -> str:
        return f"{self.model} on {self.corpus}"

    @property
    def sentence(self) -> str:
        return self.assessment.sentence(self.model, self.corpus)

    @property
    def headline_title(self) -> str:
        return PART_TITLES[self.assessment.headline_part]

    def part_title(self, part: str) -> str:
        """Return the heading of a part's scores, which says if they are by subject."""
        return PART_TITLES[part] + self.assessment.unit_suffix

    @property
    def main_parts(self) -> list[str]:
        """The parts that are shown in detail: the headline, and then any other that is held out."""
        return list(dict.fromkeys([self.assessment.headline_part, *self.assessment.held_out]))

    @cached_property
    def errors(self) -> ErrorReport | None:
        """The errors in the headline part, or None if that part isn't held out."""
        if not self.assessment.held_out:
            return None
        heading = "of each subject's single clips" if self.assessment.pools_clips else "by subject"
        return ErrorReport(self.assessment.by_clip.headline, heading)

    @cached_property
    def clip_counts(self) -> ClipCountReport | None:
        """How the headline grows with each subject's clips, or None if it pools no held-out clips or has no UAR."""
        assessment = self.assessment
        if not (assessment.held_out and assessment.pools_clips) or assessment.has_one_class:
            return None
        return ClipCountReport(assessment)

    @cached_property
    def answers_plots(self) -> dict[str, bytes]:
        """A PNG of the answers in each of the main parts, by the part's name."""
        return {part: self.plot_part(part) for part in self.main_parts}

    def plot_part(self, part: str, image_format: ImageFormat = "png") -> bytes:
        """Draw a part's confusion matrices or, for a numeric target, its answers against their labels."""
        return plot_answers(self.assessment.parts[part], f"{self.title}: {self.part_title(part).lower()}", image_format)

    def summary(self) -> Summary:
        """Yield the lines and tables that the terminal shows."""
        assessment = self.assessment
        yield Headline(f"\n{self.sentence}")
        yield "" if assessment.has_one_class else f"{assessment.task.explanation}\n"

        for part in reversed(self.main_parts):  # the headline last, above its classes
            lines = _score_lines(assessment, part)
            width = max(map(len, lines))
            yield self.part_title(part)
            for name, text in lines.items():
                yield f"  {name:{width}}  {text}"

        headline = assessment.headline
        if isinstance(headline, ClassificationScores):
            recalls = headline.per_class[["clips", "subjects", "recall"]]
            yield recalls.reset_index(names="class").rename(columns=str.capitalize)
        if self.clip_counts:
            yield self.clip_counts.sentence
        if assessment.added_value:
            yield format_table(added_value_table(assessment))
        if assessment.stress:
            yield stress_table(assessment)
        if self.errors and len(self.errors.subjects):
            yield self.errors.sentence
        yield from self.notes
        yield f"Verdict: {assessment.verdict}"

    def html(self) -> str:
        """Return the whole report as an HTML page that stands alone."""
        assessment = self.assessment
        findings = []
        if assessment.added_value:
            text = f"{self.headline_title}. The verdict and the stored model are those of the sound alone."
            findings.append(Section("Beside the covariates", text, format_table(added_value_table(assessment))))
        if assessment.screening:
            findings.append(screening_section(assessment))
        if self.clip_counts:
            findings.append(self.clip_counts.section())
        if self.errors:
            findings += self.errors.sections(self.headline_title)

        return render_template(
            "run",
            title=self.title,
            sentence=self.sentence,
            verdict=assessment.verdict,
            notes=self.notes,
            explanation="" if assessment.has_one_class else assessment.task.explanation,
            scores=score_table(assessment),
            stress=stress_table(assessment),
            shortcuts=shortcut_table(assessment),
            parts=[self._part_section(part) for part in self.main_parts],
            findings=findings,
            confusion_tables=self.confusion_tables(),
            search=plot_search(self.search) if len(self.search) else None,
            front=self.front.astype({"connections": int, "features": int}) if len(self.front) else None,
            curves=plot_curves(self.curves, self.fold_curves) if len(self.curves) > 1 else None,
            last_metrics=self.curves if len(self.curves) else None,
            cues=mask_sections(self.masks) + cue_sections(self.importances, self.effects),
            config=self.config,
        )

    def confusion_tables(self) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """Return the counts and the rates for each part, and for all rows that the final fit answered."""
        if not self.assessment.task.classes:
            return {}

        parts = self.assessment.parts
        predictions = {self.part_title(name): parts[name].predictions for name in PART_TITLES if name in parts}
        if "train" in parts and ("validation" in parts or "test" in parts):
            final_parts = [scores.predictions for name, scores in parts.items() if name != "cv"]
            predictions["All rows, by the final fit"] = pd.concat(final_parts, ignore_index=True)

        tables = {}
        for title, rows in predictions.items():
            scores = ClassificationScores(rows)
            rates = scores.rates.map(_format_percent).reset_index(names="class")
            tables[title] = (_confusion_with_margins(scores), rates)
        return tables

    def _part_section(self, part: str) -> dict[str, object]:
        scores = self.assessment.parts[part]
        per_class = None
        roc = None
        if isinstance(scores, ClassificationScores):
            per_class = format_table(class_table(scores))
            if len(scores.classes) > 1 and not self.assessment.screening:  # that section has its own ROC curve
                roc = plot_roc(scores)
        return {"title": self.part_title(part), "answers": self.answers_plots[part], "per_class": per_class, "roc": roc}


def _score_lines(assessment: Assessment, part: str) -> dict[str, str]:
    """Return the text of each of a part's scores in the terminal, by its title."""
    main, *others = assessment.parts[part].reported
    is_tested = part in assessment.held_out and not assessment.has_one_class
    significance = f", {format_p_value(assessment.p_value(part))}" if is_tested else ""
    lines = {main.title: _format_metric(main)}
    if part == "cv" and assessment.corrected:  # the p-value is then that of the corrected interval
        lines["Corrected"] = f"{assessment.corrected}{significance}"
    else:
        lines[main.title] += significance

    lines |= {metric.title: _format_metric(metric) for metric in others}
    if matched := assessment.matched_in(part):
        lines["Matched"] = f"{matched.score} under matched recording conditions"
    if part in assessment.screening:
        for metric in assessment.screening[part].reported:
            lines[metric.title] = f"{metric.estimate} {metric.qualifier}".rstrip()
    for (pooled_part, level), pooled in assessment.pooled.items():
        if pooled_part == part:
            lines[f"By {level}"] = f"{main.title} {pooled.score} over {count_noun(len(pooled.predictions), level)}"
    return lines


def _format_metric(metric: Metric) -> str:
    text = str(metric.value) if isinstance(metric.value, Estimate) else f"{metric.value:.3f}"
    if metric.baseline:
        text += f" against {metric.baseline.phrase} {metric.baseline.value:z.3f}"
    return text


def _confusion_with_margins(scores: ClassificationScores) -> pd.DataFrame:
    counts = scores.confusion
    recalls = scores.per_class["recall"].map(_format_percent)
    precisions = scores.rates["precision"].reindex(counts.columns).map(_format_percent)

    rows = [[name, *row, sum(row), recalls[name]] for name, *row in counts.itertuples(name=None)]
    rows.append(["Answered", *counts.sum(), len(scores.predictions), ""])
    rows.append(["Precision", *precisions, "", f"{_format_percent(scores.accuracy)} right"])
    return pd.DataFrame(rows, columns=["True \\ answered", *counts.columns, f"{scores.unit.capitalize()}s", "Recall"])


def _format_percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{share:.2%}"
