"""The report of one scored run, and how it is shown in the terminal and as an HTML page."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.scores import ClassificationScores
from cry_experiments.reports.cues import cue_sections, mask_sections
from cry_experiments.reports.description import (
    PART_TITLES,
    PartDescription,
    ResultDescription,
    Score,
    class_table,
    describe_result,
    describe_screening,
    format_p_value,
)
from cry_experiments.reports.errors import ErrorReport
from cry_experiments.reports.pages import format_table, render_template
from cry_experiments.reports.plots import ImageFormat, plot_answers, plot_curves, plot_roc, plot_search
from cry_experiments.reports.screening import screening_section
from cry_experiments.reports.terminal import Headline, Summary


@dataclass(frozen=True)
class Report:
    """A scored run's result, with what its training showed besides. `summary` and `html` render it.

    Attributes:
        model: The model's name, as the report calls it.
        corpus: The corpus's name, likewise.
        assessment: The judged predictions.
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

    @cached_property
    def description(self) -> ResultDescription:
        # It shares the list of notes, so it has any that is appended later.
        return describe_result(self.assessment, self.model, self.corpus, self.notes)

    @property
    def title(self) -> str:
        return f"{self.model} on {self.corpus}"

    @property
    def sentence(self) -> str:
        return self.description.sentence

    @cached_property
    def errors(self) -> ErrorReport | None:
        """The errors in the headline part, or None if that part isn't held out."""
        return ErrorReport(self.assessment.headline) if self.assessment.held_out else None

    @cached_property
    def answers_plots(self) -> dict[str, bytes]:
        """A PNG of the answers in each of the main parts, by the part's name."""
        return {part.name: self.plot_part(part) for part in self.description.main_parts}

    def plot_part(self, part: PartDescription, image_format: ImageFormat = "png") -> bytes:
        """Draw a part's confusion matrices or, for a numeric target, its answers against their labels."""
        return plot_answers(part.clips.scores, f"{self.title}: {part.title.lower()}", image_format)

    def summary(self) -> Summary:
        """Yield the lines and tables that the terminal shows."""
        description = self.description
        yield Headline(f"\n{description.sentence}")
        yield f"{description.explanation}\n"

        for part in reversed(description.main_parts):  # the headline last, above its classes
            lines = _score_lines(part)
            width = max(map(len, lines))
            yield part.title
            for name, text in lines.items():
                yield f"  {name:{width}}  {text}"

        headline = description.headline.clips.scores
        if isinstance(headline, ClassificationScores):
            recalls = headline.per_class[["clips", "subjects", "recall"]]
            yield recalls.reset_index(names="class").rename(columns=str.capitalize)
        if len(description.stress):
            yield description.stress
        if self.errors and len(self.errors.subjects):
            yield self.errors.sentence
        yield from description.caveats
        yield f"Verdict: {description.verdict}"

    def html(self) -> str:
        """Return the whole report as an HTML page that stands alone."""
        description = self.description
        findings = []
        if description.headline.screening:
            findings.append(screening_section(self.assessment))
        if self.errors:
            findings += self.errors.sections(description.headline.title)

        return render_template(
            "run",
            title=self.title,
            result=description,
            parts=[self._part_section(part) for part in description.main_parts],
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
        predictions = {title: parts[name].predictions for name, title in PART_TITLES.items() if name in parts}
        if "train" in parts and ("validation" in parts or "test" in parts):
            all_rows = self.assessment.predictions
            predictions["All rows, by the final fit"] = all_rows[all_rows["part"] != "cv"]

        tables = {}
        for title, rows in predictions.items():
            scores = ClassificationScores(rows)
            rates = scores.rates.map(_format_percent).reset_index(names="class")
            tables[title] = (_confusion_with_margins(scores), rates)
        return tables

    def _part_section(self, part: PartDescription) -> dict[str, object]:
        scores = part.clips.scores
        per_class = None
        roc = None
        if isinstance(scores, ClassificationScores):
            per_class = format_table(class_table(scores))
            if not self.assessment.screening:  # the section on screening has its own ROC curve
                roc = plot_roc(scores)
        return {"title": part.title, "answers": self.answers_plots[part.name], "per_class": per_class, "roc": roc}


def _score_lines(part: PartDescription) -> dict[str, str]:
    """Return the text of each of a part's scores in the terminal, by its name."""
    main = part.clips.main
    significance = "" if part.p_value is None else f", {format_p_value(part.p_value)}"
    lines = {main.name: _format_against_baseline(main)}
    if part.corrected:  # the p-value is then that of the corrected interval
        lines["Corrected"] = f"{part.corrected}{significance}"
    else:
        lines[main.name] += significance

    for score in part.clips.secondary:
        lines[score.name] = _format_against_baseline(score)
    if part.matched:
        lines["Matched"] = f"{part.matched.main} under matched recording conditions"
    if part.screening:
        for measure in describe_screening(part.screening):
            lines[measure.name] = f"{measure.estimate} {measure.qualifier}".rstrip()
    for level, pooled in part.pooled.items():
        lines[f"By {level}"] = f"{main.name} {pooled.main} over {count_noun(len(pooled.scores.predictions), level)}"
    return lines


def _format_against_baseline(score: Score) -> str:
    if score.baseline is None:
        return str(score)
    return f"{score} against {score.baseline.phrase} {score.baseline.value:z.3f}"


def _confusion_with_margins(scores: ClassificationScores) -> pd.DataFrame:
    counts = scores.confusion
    recalls = scores.per_class["recall"].map(_format_percent)
    precisions = scores.rates["precision"].reindex(counts.columns).map(_format_percent)

    rows = [[name, *row, sum(row), recalls[name]] for name, *row in counts.itertuples(name=None)]
    rows.append(["Answered", *counts.sum(), len(scores.predictions), ""])
    rows.append(["Precision", *precisions, "", f"{_format_percent(scores.accuracy)} right"])
    return pd.DataFrame(rows, columns=["True \\ answered", *counts.columns, "Clips", "Recall"])


def _format_percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{share:.2%}"
