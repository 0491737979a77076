"""What a table of predictions lets a run claim: its scores, its verdict, and the sentences that state them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.evaluation.added_value import AddedValue
from cry_experiments.evaluation.confounds import (
    RECORDING_CONDITIONS,
    ConfoundCheck,
    Shortcut,
    describe_shortcuts,
    drop_joint_shortcut,
)
from cry_experiments.evaluation.correction import COMPARISONS_METRIC, Correction
from cry_experiments.evaluation.intervals import FEW_SUBJECTS, Estimate
from cry_experiments.evaluation.parts import ScoredParts
from cry_experiments.evaluation.predictions import COVARIATES, NO_CRY_SHARE, classes_of, part_of
from cry_experiments.evaluation.scores import ClassificationScores, Scores, Verdict
from cry_experiments.evaluation.screening import ScreeningScores
from cry_experiments.evaluation.task import Classification, Regression, without_threshold
from cry_experiments.splitting.folds import SplitKind

MEANINGS: dict[Verdict, str] = {
    "above_chance": "above chance on unseen subjects",
    "chance": "not shown to be above chance on unseen subjects",
    "confounded": "confounded, because the label can be told without the cry",
    "unverified": "unverified, because without subjects one infant may be on both sides",
    "leaky": "inflated, because the same subjects are on both sides",
}
UNIT_NOTE = (
    "Each subject has one label, so the scores are by subject: each gets one answer, from the mean of its clips."
)


@dataclass(frozen=True)
class Assessment(ScoredParts):
    """The scores and the verdict that follow from a run's table of predictions.

    Everything is computed from the table when it is first asked for, so a stored run is assessed just as a new one is.
    The table has up to four parts: `cv`, `test`, `train` and `validation`. The first two are held out. The headline is
    the test part if there is one, and otherwise the folds.

    Where the label belongs to the subject, the scores, the shortcuts and the verdict are all by subject.

    It is the one description of a result: MLflow's metrics, the terminal, the HTML report, the model card and a paper's
    files all render it. Start with `verdict`, `headline`, `metrics()` and `sentence()`. Add a metric in `scores.py`.

    Attributes:
        predictions: The table, as `predictions.py` describes it.
        split: What the split kept apart. Only a split by subject can earn `above_chance`.
        correction: The correction of the cross-validated score, if this run is the best of many.
        doubt: Why the subject ids may not keep infants apart, if there is a reason.
        prevalence: The positive class's share in the population that predictive values are given for.
        found_by: For each shortcut that another run found in the same recordings, that run's name.
    """

    split: SplitKind
    correction: Correction | None = None
    doubt: str | None = None
    prevalence: float | None = None
    found_by: Mapping[str, str] = field(default_factory=dict)

    @cached_property
    def screening(self) -> dict[str, ScreeningScores]:
        """The screening scores of each held-out part, if a class is screened for."""
        if not (isinstance(self.task, Classification) and self.task.positive):
            return {}
        return {
            part: ScreeningScores(self.task.scores(scores.predictions), self.task.positive, self.prevalence)
            for part, scores in self.held_out.items()
        }

    @cached_property
    def added_value(self) -> AddedValue | None:
        """What the sound adds to the covariates in the headline, if the run had any. The verdict ignores this."""
        return AddedValue.of(self.verdict_parts[self.headline_part]) if COVARIATES in self.predictions else None

    # The verdict

    @property
    def verdict(self) -> Verdict:
        """One word for what the headline shows. `MEANINGS` explains each."""
        if self.split == "clip" and self._has_subjects:
            return "leaky"
        if self.split != "subject" or self.headline_part == "train" or self.doubt or self.has_one_class:
            return "unverified"

        scores = self.verdict_parts[self.headline_part]
        estimate = scores.score
        if self.headline_part == "cv" and self.corrected:
            estimate = self.corrected
        if estimate.low <= scores.chance:
            return "chance"
        return "confounded" if self.confounds else "above_chance"

    @cached_property
    def verdict_parts(self) -> dict[str, Scores]:
        """The parts as the verdict sees them: with the likeliest class as each answer, whatever any threshold says."""
        if "threshold" not in self.predictions:
            return self.parts
        return Assessment(without_threshold(self.predictions), self.split).parts

    @property
    def corrected(self) -> Estimate | None:
        """The cross-validated score, corrected for selection, if this run is the best of many."""
        return self.correction.interval(self.verdict_parts["cv"].counts) if self.correction else None

    def p_value(self, part: str) -> float:
        """Return the p-value of a part's score against chance. That of the folds is corrected for any selection."""
        counts = self.verdict_parts[part].counts
        if self.correction and part == "cv":
            return self.correction.p_value(counts)
        return counts.p_value()

    @cached_property
    def checks(self) -> dict[str, ConfoundCheck]:
        """The check for confounds of each held-out part, and of the headline."""
        checks = {}
        for part in (*self.held_out, self.headline_part):
            clips = part_of(self.predictions, part) if self.unit == "subject" else None
            checks[part] = ConfoundCheck(self.verdict_parts[part], clips)
        return checks

    @property
    def failed_check(self) -> ConfoundCheck | None:
        """The check of the first held-out part that has a confound."""
        for part in self.held_out:
            if self.checks[part].confounds:
                return self.checks[part]
        return None

    @property
    def confounds(self) -> list[Shortcut]:
        """The shortcuts that the score may come from."""
        return self.failed_check.confounds if self.failed_check else []

    @property
    def shortcuts(self) -> list[Shortcut]:
        """All shortcuts, scored on the headline's clips, the best first."""
        return self.checks[self.headline_part].shortcuts

    @property
    def predictive_conditions(self) -> list[Shortcut]:
        """The shortcuts that call for the matched test, in the first held-out part in which any does."""
        for part in self.held_out:
            if self.checks[part].predictive_conditions:
                return self.checks[part].predictive_conditions
        return []

    @property
    def matched(self) -> Scores | None:
        """The headline under matched recording conditions, if that test was made."""
        return self.matched_in(self.headline_part)

    def matched_in(self, part: str) -> Scores | None:
        """Return a part's scores under matched recording conditions, if that test was made on it."""
        return self.checks[part].matched if part in self.checks else None

    # Metrics

    def metrics(self) -> dict[str, float]:
        """Return every metric that a run logs of its predictions. One that isn't finite is left out."""
        metric = self.task.metric
        metrics = self.by_clip._unit_metrics()
        for (part, level), scores in self.by_clip.pooled.items():
            pooled = scores.brief_metrics() | scores.reported[0].logged()
            metrics |= {f"{part}_{level}_{name}": value for name, value in pooled.items() if name != "log_loss"}
        if self.unit == "subject":  # such as `cv_subject_auc` and `chance_subject_r2`
            metrics |= {name.replace("_", "_subject_", 1): value for name, value in self._unit_metrics().items()}

        if self.correction:
            metrics[COMPARISONS_METRIC] = self.correction.comparisons
        if self.added_value:
            metrics |= self.added_value.metrics()
        if self.no_cry_share is not None:
            metrics[NO_CRY_SHARE] = self.no_cry_share
        metrics |= {f"stress_{metric}/{stress.condition}": stress.scores.score.value for stress in self.stress}
        metrics |= {f"stress_no_cry_share/{stress.condition}": stress.no_cry_share for stress in self.stress}
        return {name: value for name, value in metrics.items() if np.isfinite(value)}

    def _unit_metrics(self) -> dict[str, float]:
        """Return the metrics that count the `unit`, under names that don't say which it is."""
        metric = self.task.metric
        metrics = self.corrected.metrics(f"corrected_{metric}") if self.corrected else {}
        for part in self.parts:
            metrics |= {f"{part}_{name}": value for name, value in self._part_metrics(part).items()}
        return metrics | self.checks[self.headline_part].metrics(metric) | self.headline.baseline_metrics()

    def _part_metrics(self, part: str) -> dict[str, float]:
        if part not in self.held_out:
            return self.parts[part].brief_metrics()

        metrics = self.parts[part].metrics()
        if not self.has_one_class:
            metrics["p_value"] = self.p_value(part)
        if part in self.screening:
            for metric in self.screening[part].reported:
                metrics |= metric.estimate.metrics(metric.title.lower())
        return metrics

    # Sentences

    def sentence(self, model: str, corpus: str) -> str:
        """Return the headline and the verdict in words: the sentence that every run ends with."""
        if self.headline_part == "train":
            return f"{model} was trained further on {corpus}. It knows the subjects already, so it has no score."

        sentence = f"On {self._describe_clips()} of {corpus}, {model} has {self._describe_score()}: {self.meaning}."
        if self.no_cry_share:
            sentence += f" That leaves out {self.no_cry_share:.1%} of the clips, in which no cry was found."
        if self.matching_sentence:
            sentence += f" {self.matching_sentence}"
        if self.added_value:
            sentence += f" {self.added_value.sentence(self.verdict)}"
        return sentence

    @property
    def meaning(self) -> str:
        """The verdict in words, with its cause."""
        if self.verdict == "confounded":
            meaning = f"{MEANINGS['confounded']}, from {describe_shortcuts(self.confounds, self.task.metric_title)}"
            finders = {self.found_by[shortcut.name] for shortcut in self.confounds if shortcut.name in self.found_by}
            if finders:
                meaning += f", as the run {abbreviate(sorted(finders))} found in the same recordings"
            return meaning
        if self.has_one_class:
            doubt = f", and {self.doubt}" if self.doubt else ""
            return f"unverified, because one class alone can't show that a model beats chance{doubt}"
        if self.verdict == "unverified" and self.doubt:
            return f"unverified, because {self.doubt}"
        return MEANINGS[self.verdict]

    @property
    def matching_sentence(self) -> str | None:
        """The score under matched recording conditions in words, and why that test was needed."""
        headline_check = self.checks[self.headline_part]
        check = self.failed_check or headline_check
        if check.matched is None or not self.predictive_conditions:
            return None

        if check.survives_matching:
            outcome = "so the finding survives"
        elif check.keeps_its_gain:
            titles = [shortcut.title for shortcut in drop_joint_shortcut(check.residual_conditions)]
            outcome = f"but matching can't hide {abbreviate(titles)}"
        else:
            outcome = "so no finding clearly survives"

        metric = self.task.metric_title
        score_name = self.score_title if check is headline_check else f"{self.score_title} on the folds"
        result = f"Under matched recording conditions, the {score_name} is {check.matched.score}, {outcome}."
        if self.verdict == "confounded" and not check.survives_matching:  # `meaning` has named the conditions
            return result
        return f"The label can also be told from {describe_shortcuts(self.predictive_conditions, metric)}. {result}"

    def notes(self) -> list[str]:
        """Return what a reader of the headline should also know, a sentence or two each."""
        scores = self.headline
        notes = self.shortcut_notes()
        if self.pools_clips:
            notes.insert(0, UNIT_NOTE)

        by_subject = self.pooled.get((self.headline_part, "subject"))
        if by_subject and by_subject.subjects != scores.subjects:
            left_out = count_noun(scores.subjects - by_subject.subjects, "subject")
            notes.append(f"The pooled score by subject leaves out {left_out} with several labels.")

        if answer := scores.only_answer:
            notes.append(f"Each fit answers a single class for every {self.unit}: {answer}.")
        elif "train" in self.parts and self.parts["train"].only_answer:
            answer = self.parts["train"].only_answer
            notes.append(f"The final fit answers a single class for every {self.unit}: {answer}.")

        if isinstance(scores, ClassificationScores) and not self.has_one_class:
            notes += self._class_notes(scores)
        return notes

    def shortcut_notes(self) -> list[str]:
        """Return a line for each shortcut that is above chance, and that `sentence` doesn't name."""
        named: set[str] = set()
        if self.verdict == "confounded":
            named |= {shortcut.name for shortcut in self.confounds}
        if self.matching_sentence:
            named |= {shortcut.name for shortcut in self.predictive_conditions}

        predictive = [shortcut for shortcut in self.shortcuts if shortcut.above_chance and not shortcut.is_feature]
        unnamed = [shortcut for shortcut in drop_joint_shortcut(predictive) if shortcut.name not in named]
        return [self._describe_shortcut(shortcut) for shortcut in unnamed]

    @property
    def _metric_with_article(self) -> str:
        article = "an" if isinstance(self.task, Regression) else "a"
        return f"{article} {self.score_title}"

    def _describe_clips(self) -> str:
        """Return a phrase such as '284 clips from 22 subjects'."""
        noun = "segment" if "file" in self.predictions else "clip"
        if self.headline_part == "test":
            noun = f"test {noun}"
        phrase = count_noun(self.headline.clips, noun)
        if self.headline.subjects:
            phrase += f" from {count_noun(self.headline.subjects, 'subject')}"
        return phrase

    def _describe_score(self) -> str:
        if self.has_one_class:
            screening = self.screening.get(self.headline_part)
            title = screening.reported[0].title if screening else "recall"
            estimate = screening.reported[0].estimate if screening else self.headline.score
            label = self.predictions["label"].iloc[0]
            return f"a {title.lower()}{self.unit_suffix} of {estimate}, where all are {label}"

        phrase = f"{self._metric_with_article} of {self.headline.score}"
        if "threshold" in self.predictions:
            phrase += f" at its threshold, and {self.verdict_parts[self.headline_part].score} without it"
        if self.corrected and self.headline_part == "test":
            phrase += f", or {self.corrected} on the folds and corrected for selection"
        elif self.corrected:
            phrase += f", or {self.corrected} corrected for selection"
        return f"{phrase}, where chance is {self.headline.chance:z.3f}"

    def _describe_shortcut(self, shortcut: Shortcut) -> str:
        score = shortcut.scores.score.value
        finding = f"Without the cry, {shortcut.title} gives {self._metric_with_article} of {score:.3f}."
        if shortcut.is_of_unknown_meaning:
            return f"{finding} It may only restate the label. If it describes the recording, name it in --confounds."
        if shortcut.margin.low > 0:
            return f"{finding} The model clearly beats that."
        return f"{finding} The model does not clearly beat that."

    def _class_notes(self, scores: ClassificationScores) -> list[str]:
        notes = []
        fewest = scores.per_class["subjects"].min()
        if self.verdict == "chance" and fewest < FEW_SUBJECTS and scores.score.value > scores.chance:
            notes.append(f"A class is scored on only {count_noun(fewest, 'subject')}, which makes the interval wide.")

        absent = [name for name in classes_of(self.predictions) if name not in scores.classes]
        if self.headline_part == "test" and absent:
            notes.append(f"No test clip is of {abbreviate(absent)}, so UAR and chance are over the other classes.")
        return notes


def describe_doubts(assessments: Iterable[Assessment]) -> list[str]:
    """Return one note for each kind of doubt about any of these assessments."""
    notes: dict[str, str] = {}
    for assessment in assessments:
        if assessment.verdict in ("unverified", "leaky"):
            notes[assessment.verdict] = f"These scores are {assessment.meaning}."
        elif assessment.verdict == "confounded" and _awaits_matched_test(assessment):
            conditions = describe_shortcuts(assessment.confounds, assessment.task.metric_title)
            notes["untested"] = (
                f"The label can also be told from {conditions}. `cry train` tests what is left without that."
            )
        elif assessment.verdict == "confounded":
            notes["confounded"] = f"Some of these scores are {assessment.meaning}."
    return list(notes.values())


def _awaits_matched_test(assessment: Assessment) -> bool:
    return not assessment.matched and all(shortcut.name in RECORDING_CONDITIONS for shortcut in assessment.confounds)
