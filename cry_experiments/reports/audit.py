"""An audit's findings and quick scores, in words."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.feature_spec import TABLE
from cry_experiments.data.manifest import Skipped
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import ConfoundCheck, Shortcut, drop_joint_shortcut
from cry_experiments.evaluation.findings import Findings
from cry_experiments.evaluation.intervals import FEW_SUBJECTS
from cry_experiments.evaluation.scores import Scores
from cry_experiments.reports.description import score_columns
from cry_experiments.reports.pages import Section, render_page


@dataclass(frozen=True)
class AuditReport:
    corpus: str
    findings: Findings
    unusable: list[Skipped]
    features: str
    quick: Mapping[str, Scores]
    """The same model under each way of splitting that is possible: `clip` and `subject`."""
    notes: list[str]
    doubt: str | None = None

    @cached_property
    def check(self) -> ConfoundCheck | None:
        """Of the quick model by subject, or else by clip."""
        return ConfoundCheck(self.quick.get("subject") or self.quick["clip"]) if self.quick else None

    @property
    def shortcuts(self) -> list[Shortcut]:
        return self.check.shortcuts if self.check else []

    @property
    def confounds(self) -> list[Shortcut]:
        """Those of the quick model. If that has learnt nothing, a better one might still learn any telling shortcut."""
        if self.check and self.is_learnt:
            return self.check.confounds
        return [shortcut for shortcut in self.shortcuts if shortcut.above_chance and shortcut.rivals_the_model]

    @property
    def matching_sentence(self) -> str | None:
        by_subject = self.quick.get("subject")
        return Assessment(by_subject.predictions, "subject").matching_sentence if by_subject else None

    @property
    def objection(self) -> str | None:
        """Why the corpus can't support a claim about unseen infants, if it can't."""
        if "subject" not in self.quick:
            return (
                "subjects are missing" if self.findings.clips_without_subject else "two classes need two subjects each"
            )
        if self.doubt:
            return self.doubt
        causes = [shortcut.title for shortcut in drop_joint_shortcut(self.confounds)]
        return f"the label can be told without the cry, from {abbreviate(causes, 5)}" if causes else None

    @property
    def is_learnt(self) -> bool:
        """Whether the quick model is above chance on unseen subjects."""
        by_subject = self.quick.get("subject")
        return by_subject is not None and by_subject.score.low > by_subject.chance

    @property
    def quick_model(self) -> str:
        whose = "the table's own" if self.features == TABLE else self.features
        return f"linear_svc on {whose} features, without altered copies"

    @property
    def sentence(self) -> str:
        return " ".join(filter(None, [self._conclusion, self.matching_sentence]))

    @property
    def _conclusion(self) -> str:
        size = (
            f"{count_noun(len(self.findings.clips), 'clip')} from {count_noun(self.findings.subjects, 'known subject')}"
        )
        if self.objection:
            return f"{self.corpus} ({size}) can't support a claim about unseen infants: {self.objection}."
        if not self.is_learnt:
            return (
                f"{self.corpus} ({size}) supports no claim about unseen infants yet: it can be scored on them, "
                "but a quick linear model is not above chance."
            )
        reservations = f", with {count_noun(len(self.concerns()), 'reservation')}" if self.concerns() else ""
        return f"{self.corpus} ({size}) can support a claim about unseen infants{reservations}."

    def concerns(self) -> list[str]:
        findings, counts = self.findings, self.findings.counts()
        # A table's measure of the sound should tell something of the label, as long as it doesn't give it away.
        telling = [
            shortcut.title
            for shortcut in self.shortcuts
            if shortcut.above_chance and (shortcut.rivals_the_model or not shortcut.is_feature)
        ]
        candidates = {
            f"{count_noun(findings.clips_without_subject, 'clip')} without a subject. Use a manifest or --subject-pattern.": (
                findings.clips_without_subject
            ),
            f"Fewer than {FEW_SUBJECTS} subjects in: {abbreviate(findings.small_classes, 8)}.": findings.small_classes,
            f"{count_noun(len(self.unusable), 'clip')} can't be used.": self.unusable,
            f"{count_noun(counts['leaked_subjects'], 'subject')} on both sides of the corpus's own partition or folds.": (
                counts["leaked_subjects"]
            ),
            f"{count_noun(counts['duplicate_groups'], 'recording')} present more than once, "
            f"{counts['conflicting_groups']} under different labels.": counts["duplicate_groups"],
            f"The label can be predicted above chance without the cry, from: {abbreviate(telling, 5)}.": telling,
        }
        return [concern for concern, applies in candidates.items() if applies]

    def quick_table(self) -> pd.DataFrame:
        return _table("Folds by", self.quick)

    def html(self) -> str:
        findings = self.findings
        no_subject_row = "" if "subject" in self.quick else " It can't be scored by subject, for the reason at the top."
        sections = [
            Section("Classes", table=findings.per_class.reset_index()),
            Section(
                "The same model, by clip and by subject",
                f"{self.quick_model}, over folds of the development clips. "
                f"A split by clip adds inflation.{no_subject_row}"
                if self.quick
                else "There are too few clips to score a model.",
                self.quick_table(),
            ),
            Section(
                "Shortcuts",
                "How well each of these predicts the label. A model can learn them in place of the cry."
                if self.shortcuts
                else "Not measured: that takes audio or columns such as `site`, and enough clips to score a model.",
                _table("Property", {own.name: own.scores for own in self.shortcuts}),
            ),
            _listing(
                "Copies",
                "Runs keep each group on one side of every split, and leave out identical audio with different labels.",
                findings.duplicates,
            ),
            _listing(
                "Subjects on both sides",
                "Runs leave these subjects' test clips out of the score, and refuse such folds.",
                findings.leaked_subjects,
                _without_leaks(findings),
            ),
            _listing("Unusable clips", "Runs leave these out.", pd.DataFrame(self.unusable)),
        ]
        good = False if self.objection or not self.is_learnt else None if self.concerns() else True
        return render_page(f"Audit of {self.corpus}", self.sentence, self.concerns() + self.notes, sections, good)


def _without_leaks(findings: Findings) -> str:
    if not findings.subjects:
        return "Not checked, because no clip names its subject."
    if findings.can_leak:
        return "None found."
    return (
        "None. The corpus puts no subject in a test part or folds of its own, and a split by subject keeps each of "
        f"its {count_noun(findings.subjects, 'known subject')} on one side."
    )


def _listing(title: str, consequence: str, table: pd.DataFrame, otherwise: str = "None found.") -> Section:
    return Section(title, consequence if len(table) else otherwise, table)


def _table(heading: str, scores: Mapping[str, Scores]) -> pd.DataFrame:
    return pd.DataFrame([{heading: name} | score_columns(each) for name, each in scores.items()])
