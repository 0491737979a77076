"""What a table of predictions lets a run claim."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.evaluation.breakdowns import StressScores, score_stress_conditions
from cry_experiments.evaluation.confounds import (
    RECORDING_CONDITIONS,
    ConfoundCheck,
    Shortcut,
    describe_shortcuts,
    drop_joint_shortcut,
)
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction
from cry_experiments.evaluation.intervals import FEW_SUBJECTS, Estimate
from cry_experiments.evaluation.predictions import NO_CRY_SHARE, PARTS, classes_of, part_of
from cry_experiments.evaluation.scores import ClassificationScores, Scores
from cry_experiments.evaluation.screening import ScreeningScores
from cry_experiments.evaluation.task import (
    Classification,
    Regression,
    Task,
    pool_predictions,
    task_from_predictions,
    without_threshold,
)
from cry_experiments.evaluation.verdict import MEANINGS, Verdict
from cry_experiments.splitting.folds import SplitKind

_MOST_SUBJECTS = 0.8


@dataclass(frozen=True)
class Assessment:
    predictions: pd.DataFrame
    split: SplitKind
    correction: Correction | None = None
    """Of its cross-validated score, if this is the best of many."""
    doubt: str | None = None
    """Why the subject ids may not keep infants apart."""
    prevalence: float | None = None
    """Of the positive class, in the population that predictive values are given for."""
    found_by: Mapping[str, str] = field(default_factory=dict)
    """For each shortcut that another run found in the same recordings, that run's name."""

    @cached_property
    def task(self) -> Task:
        return task_from_predictions(self.predictions)

    @cached_property
    def parts(self) -> dict[str, Scores]:
        present = set(self.predictions["part"])
        return {part: self.task.scores(part_of(self.predictions, part)) for part in PARTS if part in present}

    @cached_property
    def verdict_parts(self) -> dict[str, Scores]:
        """The parts as the verdict sees them: with the likeliest class as each answer, whatever any threshold says."""
        if "threshold" not in self.predictions:
            return self.parts
        return Assessment(without_threshold(self.predictions), self.split).parts

    @property
    def held_out(self) -> dict[str, Scores]:
        return {part: scores for part, scores in self.parts.items() if part in ("cv", "test")}

    @cached_property
    def pooled(self) -> dict[tuple[str, str], Scores]:
        """The held-out parts by `recording` if their clips are segments, and by `subject` if most have one label."""
        labels = self.predictions.groupby("subject")["label"]
        of_subjects = self.predictions["subject"].all() and (labels.nunique() == 1).mean() >= _MOST_SUBJECTS
        levels = {"recording": "file" in self.predictions and "file", "subject": of_subjects and "subject"}
        answers = {
            (part, level): pool_predictions(scores.predictions, column)
            for part, scores in self.held_out.items()
            for level, column in levels.items()
            if column
        }
        return {key: self.task.scores(own) for key, own in answers.items() if own["label"].nunique() > 1}

    @cached_property
    def screening(self) -> dict[str, ScreeningScores]:
        """For each held-out part, if a class is screened for."""
        if not (isinstance(self.task, Classification) and self.task.positive):
            return {}
        return {
            part: ScreeningScores(self.task.scores(scores.predictions), self.task.positive, self.prevalence)
            for part, scores in self.held_out.items()
        }

    @property
    def corrected(self) -> Estimate | None:
        return self.correction.interval(self.verdict_parts["cv"].counts) if self.correction else None

    def p_value(self, part: str) -> float:
        counts = self.verdict_parts[part].counts
        return self.correction.p_value(counts) if self.correction and part == "cv" else counts.p_value()

    @property
    def headline_part(self) -> str:
        """`train` only where a model is trained further on subjects that it knows, so that none can be held out."""
        return next(part for part in ("test", "cv", "train") if part in self.parts)

    @property
    def headline(self) -> Scores:
        return self.parts[self.headline_part]

    @property
    def verdict(self) -> Verdict:
        if self.split != "subject" or self.headline_part == "train" or self.doubt:
            return "leaky" if self.split == "clip" and self.predictions["subject"].all() else "unverified"
        scores = self.verdict_parts[self.headline_part]
        deciding = self.corrected if self.corrected and self.headline_part == "cv" else scores.score
        if deciding.low <= scores.chance:
            return "chance"
        return "confounded" if self.confounds else "above_chance"

    @cached_property
    def checks(self) -> dict[str, ConfoundCheck]:
        """For each held-out part, and for the headline."""
        return {part: ConfoundCheck(self.verdict_parts[part]) for part in (*self.held_out, self.headline_part)}

    @property
    def shortcuts(self) -> list[Shortcut]:
        return self.checks[self.headline_part].shortcuts

    @property
    def predictive_conditions(self) -> list[Shortcut]:
        """The shortcuts that call for the matched test, in the first held-out part in which any does."""
        return next(filter(None, (self.checks[part].predictive_conditions for part in self.held_out)), [])

    @property
    def matched(self) -> Scores | None:
        """The headline under matched recording conditions, if that test was made."""
        return self.checks[self.headline_part].matched

    @property
    def no_cry_share(self) -> float | None:
        """In an evaluation, the share of the clips that got no answer."""
        return float(self.predictions[NO_CRY_SHARE].iloc[0]) if NO_CRY_SHARE in self.predictions else None

    @cached_property
    def stress(self) -> list[StressScores]:
        return score_stress_conditions(self.headline)

    @property
    def failed_check(self) -> ConfoundCheck | None:
        """That of the first held-out part that has a confound."""
        return next((self.checks[part] for part in self.held_out if self.checks[part].confounds), None)

    @property
    def confounds(self) -> list[Shortcut]:
        return self.failed_check.confounds if self.failed_check else []

    @property
    def meaning(self) -> str:
        """The verdict in words, with its cause."""
        if self.verdict == "confounded":
            finders = {self.found_by[shortcut.name] for shortcut in self.confounds if shortcut.name in self.found_by}
            source = f", as the run {abbreviate(sorted(finders))} found in the same recordings" if finders else ""
            return (
                f"{MEANINGS['confounded']}, from {describe_shortcuts(self.confounds, self.task.metric_title)}{source}"
            )
        if self.verdict == "unverified" and self.doubt:
            return f"unverified, because {self.doubt}"
        return MEANINGS[self.verdict]

    @property
    def matching_sentence(self) -> str | None:
        """Gives the score under matched recording conditions, and says why that was needed."""
        check, metric = self.failed_check or self.checks[self.headline_part], self.task.metric_title
        if check.matched is None or not self.predictive_conditions:
            return None
        if check.survives_matching:
            outcome = "so the finding survives"
        elif check.keeps_its_gain:
            outcome = f"but matching can't hide {abbreviate(shortcut.title for shortcut in drop_joint_shortcut(check.unhidden))}"
        else:
            outcome = "so no finding clearly survives"
        folds = "on the folds " if check is not self.checks[self.headline_part] else ""
        result = f"Under matched recording conditions, the {metric} {folds}is {check.matched.score}, {outcome}."
        if self.verdict == "confounded" and not check.survives_matching:  # its meaning has named them
            return result
        return f"The label can also be told from {describe_shortcuts(self.predictive_conditions, metric)}. {result}"

    @property
    def _a_score(self) -> str:
        return f"{'an' if isinstance(self.task, Regression) else 'a'} {self.task.metric_title}"

    def shortcut_notes(self) -> list[str]:
        """Gives a line for each shortcut that is above chance, and that the verdict doesn't name."""
        named = {shortcut.name for shortcut in self.confounds} if self.verdict == "confounded" else set()
        if self.matching_sentence:
            named |= {shortcut.name for shortcut in self.predictive_conditions}
        telling = [shortcut for shortcut in self.shortcuts if shortcut.above_chance and not shortcut.is_feature]
        return [
            self._shortcut_note(shortcut) for shortcut in drop_joint_shortcut(telling) if shortcut.name not in named
        ]

    def _shortcut_note(self, shortcut: Shortcut) -> str:
        finding = f"Without the cry, {shortcut.title} gives {self._a_score} of {shortcut.scores.score.value:.3f}."
        if shortcut.is_of_unknown_meaning:
            return f"{finding} It may only restate the label. If it describes the recording, name it in --confounds."
        return f"{finding} The model {'clearly beats' if shortcut.margin.low > 0 else 'does not clearly beat'} that."

    def metrics(self) -> dict[str, float]:
        metric = self.task.metric
        metrics = self.corrected.metrics(f"corrected_{metric}") if self.corrected else {}
        metrics |= {COMPARISONS_METRIC: self.correction.comparisons} if self.correction else {}
        for part, scores in self.parts.items():
            own = (
                scores.metrics() | {"p_value": self.p_value(part)} if part in self.held_out else scores.brief_metrics()
            )
            for name, estimate in self.screening[part].estimates().items() if part in self.screening else ():
                own |= estimate.metrics(name)
            metrics |= {f"{part}_{name}": value for name, value in own.items()}
        for (part, level), scores in self.pooled.items():
            own = scores.brief_metrics() | scores.score.metrics(metric)
            metrics |= {f"{part}_{level}_{name}": value for name, value in own.items() if name != "log_loss"}
        metrics |= self.checks[self.headline_part].metrics(metric)
        if self.no_cry_share is not None:
            metrics[NO_CRY_SHARE] = self.no_cry_share
        metrics |= {f"stress_{metric}/{own.condition}": own.scores.score.value for own in self.stress}
        metrics |= {f"stress_no_cry_share/{stressed.condition}": stressed.no_cry_share for stressed in self.stress}
        return {
            name: value for name, value in (metrics | self.headline.baseline_metrics()).items() if np.isfinite(value)
        }

    def sentence(self, model: str, corpus: str) -> str:
        scores = self.headline
        if self.headline_part == "train":
            return f"{model} was trained further on {corpus}. It knows the subjects already, so it has no score."
        noun = "segment" if "file" in self.predictions else "clip"
        clips = count_noun(len(scores.predictions), f"test {noun}" if self.headline_part == "test" else noun)
        subjects = f" from {count_noun(scores.subjects, 'subject')}" if scores.subjects else ""
        on_the_folds = "on the folds and " * (self.headline_part == "test")
        corrected = f", or {self.corrected} {on_the_folds}corrected for selection" if self.corrected else ""
        score = str(scores.score)
        if "threshold" in self.predictions:
            score += f" at its threshold, and {self.verdict_parts[self.headline_part].score} without it"
        sentence = (
            f"On {clips}{subjects} of {corpus}, {model} has {self._a_score} of {score}{corrected}, "
            f"where chance is {scores.chance:z.3f}: {self.meaning}."
        )
        if self.no_cry_share:
            sentence += f" That leaves out {self.no_cry_share:.1%} of the clips, in which no cry was found."
        return f"{sentence} {self.matching_sentence}" if self.matching_sentence else sentence

    def summary(self) -> dict[str, object]:
        """The headline as a row of a report's table."""
        scores = ClassificationScores(self.headline.predictions)
        row = {
            "UAR": f"{scores.score.value:.3f} ({scores.score.low:.2f} to {scores.score.high:.2f})",
            "Chance": scores.chance,
            "Accuracy": scores.accuracy,
            "Majority class": scores.majority_accuracy,
            "Classes answered": scores.predictions["predicted"].nunique(),
        }
        return row | (
            {"Train accuracy": self.parts["train"].brief_metrics()["accuracy"]} if "train" in self.parts else {}
        )

    def notes(self) -> list[str]:
        scores, notes = self.headline, self.shortcut_notes()
        pooled = self.pooled.get((self.headline_part, "subject"))
        if pooled and (mixed := scores.subjects - pooled.subjects):
            notes.append(f"The pooled score by subject leaves out {count_noun(mixed, 'subject')} with several labels.")
        if answer := scores.only_answer:
            notes.append(f"Each fit answers a single class for every clip: {answer}.")
        elif "train" in self.parts and (answer := self.parts["train"].only_answer):
            notes.append(f"The final fit answers a single class for every clip: {answer}.")
        if not isinstance(scores, ClassificationScores):
            return notes
        fewest = scores.per_class["subjects"].min()
        if self.verdict == "chance" and fewest < FEW_SUBJECTS and scores.score.value > scores.chance:
            notes.append(f"A class is scored on only {count_noun(fewest, 'subject')}, which makes the interval wide.")
        if self.headline_part == "test" and (
            absent := [n for n in classes_of(self.predictions) if n not in scores.classes]
        ):
            notes.append(f"No test clip is of {abbreviate(absent)}, so UAR and chance are over the other classes.")
        return notes


def describe_doubts(assessments: Iterable[Assessment]) -> list[str]:
    """Gives one note for each kind of doubt about any of these scores."""
    notes: dict[str, str] = {}
    for assessment in assessments:
        if assessment.verdict in ("unverified", "leaky"):
            notes[assessment.verdict] = f"These scores are {assessment.meaning}."
        elif assessment.verdict == "confounded" and _awaits_a_matched_test(assessment):
            conditions = describe_shortcuts(assessment.confounds, assessment.task.metric_title)
            notes["untested"] = (
                f"The label can also be told from {conditions}. `cry train` tests what is left without that."
            )
        elif assessment.verdict == "confounded":
            notes["confounded"] = f"Some of these scores are {assessment.meaning}."
    return list(notes.values())


def _awaits_a_matched_test(assessment: Assessment) -> bool:
    return not assessment.matched and all(shortcut.name in RECORDING_CONDITIONS for shortcut in assessment.confounds)
