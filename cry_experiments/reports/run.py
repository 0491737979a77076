"""The report of one scored run."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property

import pandas as pd

from cry_experiments.common.text import count_noun
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import ConfoundCheck
from cry_experiments.evaluation.scores import ClassificationScores, RegressionScores
from cry_experiments.reports.cues import cue_sections, mask_sections
from cry_experiments.reports.description import PART_TITLES, format_p_value, score_columns, stress_table
from cry_experiments.reports.errors import ErrorReport
from cry_experiments.reports.pages import render_template
from cry_experiments.reports.plots import plot_answers, plot_curves, plot_roc, plot_search
from cry_experiments.reports.screening import screening_section
from cry_experiments.reports.tables import format_table
from cry_experiments.reports.terminal import Headline, Summary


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
    effects: pd.DataFrame = field(default_factory=pd.DataFrame)
    libraries: tuple[str, ...] = ()
    """Those that its features and its model need."""
    search: pd.DataFrame = field(default_factory=pd.DataFrame)
    """The final fit's selector, by generation."""
    front: pd.DataFrame = field(default_factory=pd.DataFrame)
    masks: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def title(self) -> str:
        return f"{self.model} on {self.corpus}"

    @property
    def sentence(self) -> str:
        return self.assessment.sentence(self.model, self.corpus)

    @property
    def shown_parts(self) -> list[str]:
        """The held-out parts, the headline first."""
        parts = dict.fromkeys((self.assessment.headline_part, "test", "cv"))
        return [part for part in parts if part in self.assessment.parts]

    @cached_property
    def errors(self) -> ErrorReport | None:
        """Of the headline part, if that is held out."""
        return ErrorReport(self.assessment.headline) if self.assessment.held_out else None

    @cached_property
    def answers_plots(self) -> dict[str, bytes]:
        return {
            part: plot_answers(self.assessment.parts[part], f"{self.title}: {PART_TITLES[part].lower()}")
            for part in self.shown_parts
        }

    def summary(self) -> Summary:
        assessment, metric = self.assessment, self.assessment.task.metric_title
        yield Headline(f"\n{self.sentence}")
        yield f"{assessment.task.explanation}\n"
        for part in reversed(self.shown_parts):  # the headline last, above its classes
            scores = assessment.parts[part]
            significance = f", {format_p_value(assessment.p_value(part))}" if part in assessment.held_out else ""
            lines = {metric: f"{scores.score} against chance {scores.chance:z.3f}{significance}"}
            if part == "cv" and assessment.corrected:  # the p-value is then that of the corrected interval
                lines[metric] = f"{scores.score} against chance {scores.chance:z.3f}"
                lines["Corrected"] = f"{assessment.corrected}{significance}"
            if isinstance(scores, ClassificationScores):
                lines["Accuracy"] = f"{scores.accuracy:.3f} against the majority class {scores.majority_accuracy:.3f}"
            elif isinstance(scores, RegressionScores):
                lines["Mean error"] = f"{scores.mae} against the training mean's {scores.baseline_mae:.3f}"
                lines["Spearman"] = str(scores.spearman)
            if matched := assessment.checks[part].matched:
                lines["Matched"] = f"{matched.score} under matched recording conditions"
            if screening := assessment.screening.get(part):
                lines["Sensitivity"] = f"{screening.sensitivity} for {screening.positive}"
                lines["Specificity"] = str(screening.specificity)
                lines["PPV"] = f"{screening.positive_predictive_value} at a prevalence of {screening.prevalence:.3g}"
                lines["NPV"] = str(screening.negative_predictive_value)
            for (own_part, level), pooled in assessment.pooled.items():
                if own_part == part:
                    lines[f"By {level}"] = f"{metric} {pooled.score} over {count_noun(len(pooled.predictions), level)}"
            yield PART_TITLES[part]
            yield from (f"  {name:{max(map(len, lines))}}  {text}" for name, text in lines.items())
        if isinstance(headline := assessment.headline, ClassificationScores):
            yield (
                headline.per_class[["clips", "subjects", "recall"]]
                .reset_index(names="class")
                .rename(columns=str.capitalize)
            )
        if assessment.stress:
            yield stress_table(assessment)
        if self.errors and len(self.errors.subjects):
            yield self.errors.sentence
        yield from self.notes
        yield f"Verdict: {assessment.verdict}"

    def overview(self, held_out_only: bool = False) -> pd.DataFrame:
        assessment = self.assessment
        titled = [(PART_TITLES[part], part, scores) for part, scores in assessment.parts.items()]
        titled += [(f"{PART_TITLES[part]}, by {level}", part, own) for (part, level), own in assessment.pooled.items()]
        titled += [
            (f"{PART_TITLES[part]}, under matched conditions", part, check.matched)
            for part, check in assessment.checks.items()
            if check.matched
        ]
        rows = [
            {"Part": title, "Rows": len(scores.predictions), "Subjects": scores.subjects or "unknown"}
            | score_columns(scores, with_interval=part in assessment.held_out)
            for title, part, scores in titled
            if part in assessment.held_out or not held_out_only
        ]
        return pd.DataFrame(rows)

    def shortcut_table(self) -> pd.DataFrame:
        rows = [(shortcut.name, shortcut.scores.score, shortcut.margin) for shortcut in self.assessment.shortcuts]
        if matched := self.assessment.matched:
            left = ConfoundCheck(matched).shortcuts
            rows += [(f"{shortcut.name}, after matching", shortcut.scores.score, shortcut.margin) for shortcut in left]
        return pd.DataFrame(rows, columns=["From", self.assessment.task.metric_title, "The model's margin"])

    def confusion_tables(self) -> dict[str, tuple[pd.DataFrame, pd.DataFrame]]:
        """For each part, and for all rows that the final fit answered: the counts with their margins, and the rates."""
        parts, predictions = self.assessment.parts, self.assessment.predictions
        if not self.assessment.task.classes:
            return {}
        shown = {
            title: ClassificationScores(parts[part].predictions) for part, title in PART_TITLES.items() if part in parts
        }
        if "train" in parts and parts.keys() & {"validation", "test"}:
            shown["All rows, by the final fit"] = ClassificationScores(predictions[predictions["part"] != "cv"])
        return {
            title: (_with_margins(scores), scores.rates.map(_percent).reset_index(names="class"))
            for title, scores in shown.items()
        }

    def html(self) -> str:
        assessment, parts = self.assessment, []
        for part, plot in self.answers_plots.items():
            scores, per_class, roc = assessment.parts[part], None, None
            if isinstance(scores, ClassificationScores):
                per_class, roc = format_table(class_table(scores)), None if assessment.screening else plot_roc(scores)
            parts.append({"title": PART_TITLES[part], "answers": plot, "per_class": per_class, "roc": roc})
        headline = PART_TITLES[assessment.headline_part]
        findings = [screening_section(assessment, headline)] if assessment.screening else []
        return render_template(
            "run",
            title=self.title,
            sentence=self.sentence,
            explanation=self.assessment.task.explanation,
            verdict=self.assessment.verdict,
            notes=self.notes,
            overview=self.overview(),
            shortcuts=self.shortcut_table(),
            stress=stress_table(assessment),
            parts=parts,
            findings=findings + (self.errors.sections(headline) if self.errors else []),
            confusion_tables=self.confusion_tables(),
            search=plot_search(self.search) if len(self.search) else None,
            front=self.front.astype({"connections": int, "features": int}) if len(self.front) else None,
            curves=plot_curves(self.curves, self.fold_curves) if len(self.curves) > 1 else None,
            last_metrics=self.curves if len(self.curves) else None,
            cues=mask_sections(self.masks) + cue_sections(self.importances, self.effects),
            config=self.config,
        )


def class_table(scores: ClassificationScores) -> pd.DataFrame:
    intervals = {
        "recall": pd.Series({name: scores.recall(name) for name in scores.classes}),
        "auc": pd.Series({name: scores.auc([name]) for name in scores.classes}),
    }
    return (
        scores.per_class.assign(**intervals)
        .reset_index(names="class")
        .rename(columns=lambda name: "AUC" if name == "auc" else name.capitalize())
    )


def _with_margins(scores: ClassificationScores) -> pd.DataFrame:
    counts = scores.confusion
    recalls, precisions = scores.per_class["recall"].map(_percent), scores.rates["precision"].reindex(counts.columns)
    rows = [[name, *row, sum(row), recalls[name]] for name, *row in counts.itertuples(name=None)]
    rows.append(["Answered", *counts.sum(), len(scores.predictions), ""])
    rows.append(["Precision", *precisions.map(_percent), "", f"{_percent(scores.accuracy)} right"])
    return pd.DataFrame(rows, columns=["True \\ answered", *counts.columns, "Clips", "Recall"])


def _percent(share: float) -> str:
    return "–" if pd.isna(share) else f"{share:.2%}"
