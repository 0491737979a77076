"""The report of `cry audit`: a corpus's faults, a quick model's scores, and whether it can support a claim."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.data.feature_spec import TABLE
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import classes_or_all
from cry_experiments.data.manifest import Skipped
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.evaluation.confounds import ConfoundCheck, Shortcut, drop_joint_shortcut
from cry_experiments.evaluation.intervals import FEW_SUBJECTS
from cry_experiments.evaluation.scores import Scores
from cry_experiments.evaluation.subjects import score_by_unit
from cry_experiments.reports.description import score_columns
from cry_experiments.reports.pages import Section, render_page


@dataclass(frozen=True)
class Findings:
    """The counts and tables of an audit that need no model."""

    clips: pd.DataFrame
    """All usable, labelled clips, with the columns `audio`, `recording` and `copied`."""

    @property
    def subjects(self) -> int:
        """The number of known subjects."""
        return self._clips_with_subject["key"].nunique()

    @property
    def clips_without_subject(self) -> int:
        return len(self.clips) - len(self._clips_with_subject)

    @cached_property
    def per_class(self) -> pd.DataFrame:
        """A row for each class, with its clips, its subjects, and the share of its clips that one subject has."""
        known = self._clips_with_subject
        clips = self.clips.groupby(classes_or_all(self.clips["label"])).size()
        subject_sizes = known.groupby([classes_or_all(known["label"]), "key"]).size().groupby(level=0)
        largest_shares = subject_sizes.max() / clips
        columns = {
            "clips": clips,
            "subjects": subject_sizes.size().reindex(clips.index, fill_value=0),
            "largest subject's share": largest_shares.map(lambda share: "" if pd.isna(share) else f"{share:.0%}"),
        }
        return pd.DataFrame(columns).rename_axis("class")

    @property
    def small_classes(self) -> list[str]:
        """The classes that have known subjects, but few."""
        return list(self.per_class.index[self.per_class["subjects"].between(1, FEW_SUBJECTS - 1)])

    @property
    def can_leak(self) -> bool:
        """Whether the corpus comes with a test part or folds, which a subject could straddle."""
        known = self._clips_with_subject
        return bool(((known["partition"] == "test") | (known["fold"] != "")).any())

    @cached_property
    def leaked_subjects(self) -> pd.DataFrame:
        """A row for each subject on both sides of the partition, or in several folds, that the corpus comes with."""
        known = self._clips_with_subject
        is_in_a_fold = (known["partition"] != "test") & (known["fold"] != "")
        places = known["partition"].mask(is_in_a_fold, "fold " + known["fold"])

        rows = []
        for _, clips in known.assign(place=places).groupby("key"):
            if clips["place"].nunique() > 1:
                counts = ", ".join(f"{place}: {count}" for place, count in clips["place"].value_counts().items())
                rows.append((clips["subject"].iloc[0], counts))
        return pd.DataFrame(rows, columns=["subject", "clips"])

    @cached_property
    def duplicates(self) -> pd.DataFrame:
        """A row for each clip that has a duplicate."""
        clips = self.clips[self.clips["copied"]].sort_values(["recording", "clip"])
        table = clips.assign(
            group=pd.factorize(clips["recording"])[0] + 1,
            kind=clips["audio"].duplicated(keep=False).map({True: "identical", False: "near-copy"}),
            conflicting=clips.groupby("recording")["label"].transform("nunique") > 1,
        )
        return table[["group", "clip", "label", "subject", "partition", "kind", "conflicting"]]

    def counts(self) -> dict[str, int]:
        """Return the counts that an audit logs."""
        return {
            "clips": len(self.clips),
            "subjects": self.subjects,
            "duplicate_groups": self.duplicates["group"].nunique(),
            "conflicting_groups": self.duplicates["group"][self.duplicates["conflicting"]].nunique(),
            "leaked_subjects": len(self.leaked_subjects),
        }

    @cached_property
    def _clips_with_subject(self) -> pd.DataFrame:
        clips = self.clips[self.clips["subject"] != ""]
        return clips.assign(key=clips["subject"].map(subject_key))


@dataclass(frozen=True)
class AuditReport:
    """What an audit found, as sentences and a page.

    Attributes:
        findings: Its counts of clips, subjects, duplicates and leaks.
        unusable: The clips that runs leave out, apart from duplicates with different labels.
        features: The name of the features that the quick model took.
        quick_scores: The quick model's scores under each split that is possible: `clip` and `subject`.
        notes: What a reader should know about the corpus.
        doubt: Why the subject ids may not keep infants apart.
    """

    corpus: str
    findings: Findings
    unusable: list[Skipped]
    features: str
    quick_scores: Mapping[str, Scores]
    notes: list[str]
    doubt: str | None = None

    @cached_property
    def check(self) -> ConfoundCheck | None:
        """The check of the quick model against the shortcuts: by subject if that was possible, or else by clip."""
        for split in ("subject", "clip"):
            if split in self.quick_scores:
                clips = self.quick_scores[split].predictions
                return ConfoundCheck(score_by_unit(clips), clips)
        return None

    @property
    def shortcuts(self) -> list[Shortcut]:
        return self.check.shortcuts if self.check else []

    @property
    def confounds(self) -> list[Shortcut]:
        """The quick model's confounds. If it has learnt nothing: the shortcuts that a better one might learn."""
        if self.check and self.is_learnt:
            return self.check.confounds
        return [shortcut for shortcut in self.shortcuts if shortcut.above_chance and shortcut.rivals_the_model]

    @property
    def is_learnt(self) -> bool:
        """Whether the quick model is above chance on unseen subjects."""
        return "subject" in self.quick_scores and self.check is not None and self.check.model.above_chance

    @property
    def objection(self) -> str | None:
        """Why the corpus can't support a claim about unseen infants, if it can't."""
        if "subject" not in self.quick_scores:
            if self.findings.clips_without_subject:
                return "subjects are missing"
            return "two classes need two subjects each"
        if self.doubt:
            return self.doubt
        causes = [shortcut.title for shortcut in drop_joint_shortcut(self.confounds)]
        if causes:
            return f"the label can be told without the cry, from {abbreviate(causes, 5)}"
        return None

    @property
    def quick_model(self) -> str:
        features = "the table's own" if self.features == TABLE else self.features
        return f"linear_svc on {features} features, without altered copies"

    @property
    def sentence(self) -> str:
        """The conclusion, followed by the result of any matched test."""
        if "subject" in self.quick_scores:
            matching = Assessment(self.quick_scores["subject"].predictions, "subject").matching_sentence
            if matching:
                return f"{self._describe_conclusion()} {matching}"
        return self._describe_conclusion()

    def _describe_conclusion(self) -> str:
        clips = count_noun(len(self.findings.clips), "clip")
        corpus = f"{self.corpus} ({clips} from {count_noun(self.findings.subjects, 'known subject')})"
        if self.objection:
            return f"{corpus} can't support a claim about unseen infants: {self.objection}."
        if not self.is_learnt:
            return (
                f"{corpus} supports no claim about unseen infants yet: it can be scored on them, "
                "but a quick linear model is not above chance."
            )
        concerns = self.concerns()
        reservations = f", with {count_noun(len(concerns), 'reservation')}" if concerns else ""
        return f"{corpus} can support a claim about unseen infants{reservations}."

    def concerns(self) -> list[str]:
        """Return a sentence for each kind of fault that was found."""
        findings = self.findings
        counts = findings.counts()
        concerns = []
        if findings.clips_without_subject:
            clips = count_noun(findings.clips_without_subject, "clip")
            concerns.append(f"{clips} without a subject. Use a manifest or --subject-pattern.")
        if findings.small_classes:
            concerns.append(f"Fewer than {FEW_SUBJECTS} subjects in: {abbreviate(findings.small_classes, 8)}.")
        if self.unusable:
            concerns.append(f"{count_noun(len(self.unusable), 'clip')} can't be used.")
        if counts["leaked_subjects"]:
            subjects = count_noun(counts["leaked_subjects"], "subject")
            concerns.append(f"{subjects} on both sides of the corpus's own partition or folds.")
        if counts["duplicate_groups"]:
            concerns.append(
                f"{count_noun(counts['duplicate_groups'], 'recording')} present more than once, "
                f"{counts['conflicting_groups']} under different labels."
            )

        # A table's measure of the sound should tell something of the label, as long as it doesn't give it away.
        predictive = [
            shortcut.title
            for shortcut in self.shortcuts
            if shortcut.above_chance and (shortcut.rivals_the_model or not shortcut.is_feature)
        ]
        if predictive:
            concerns.append(
                f"The label can be predicted above chance without the cry, from: {abbreviate(predictive, 5)}."
            )
        return concerns

    def quick_table(self) -> pd.DataFrame:
        """Return the quick model's scores, with a row for each split."""
        return _scores_table("Folds by", self.quick_scores)

    def html(self) -> str:
        sections = [
            Section("Classes", table=self.findings.per_class.reset_index()),
            self._quick_model_section(),
            self._shortcuts_section(),
            _faults_section(
                "Copies",
                "Runs keep each group on one side of every split, and leave out identical audio with different labels.",
                self.findings.duplicates,
            ),
            _faults_section(
                "Subjects on both sides",
                "Runs leave these subjects' test clips out of the score, and refuse such folds.",
                self.findings.leaked_subjects,
                _describe_no_leaks(self.findings),
            ),
            _faults_section("Unusable clips", "Runs leave these out.", pd.DataFrame(self.unusable)),
        ]
        concerns = self.concerns()
        if self.objection or not self.is_learnt:
            good = False
        elif concerns:
            good = None
        else:
            good = True
        return render_page(f"Audit of {self.corpus}", self.sentence, concerns + self.notes, sections, good)

    def _quick_model_section(self) -> Section:
        if not self.quick_scores:
            text = "There are too few clips to score a model."
        else:
            text = f"{self.quick_model}, over folds of the development clips. A split by clip adds inflation."
            if "subject" not in self.quick_scores:
                text += " It can't be scored by subject, for the reason at the top."
        return Section("The same model, by clip and by subject", text, self.quick_table())

    def _shortcuts_section(self) -> Section:
        if self.shortcuts:
            text = "How well each of these predicts the label. A model can learn them in place of the cry."
            if self.shortcuts[0].scores.unit == "subject":
                text += " Each subject has one label, so these scores give each one answer."
        else:
            text = "Not measured: that takes audio or columns such as `site`, and enough clips to score a model."
        scores = {shortcut.name: shortcut.scores for shortcut in self.shortcuts}
        return Section("Shortcuts", text, _scores_table("Property", scores))


def _describe_no_leaks(findings: Findings) -> str:
    if not findings.subjects:
        return "Not checked, because no clip names its subject."
    if findings.can_leak:
        return "None found."
    return (
        "None. The corpus puts no subject in a test part or folds of its own, and a split by subject keeps each of "
        f"its {count_noun(findings.subjects, 'known subject')} on one side."
    )


def _faults_section(title: str, consequence: str, faults: pd.DataFrame, if_none: str = "None found.") -> Section:
    return Section(title, consequence if len(faults) else if_none, faults)


def _scores_table(heading: str, scores_by_name: Mapping[str, Scores]) -> pd.DataFrame:
    return pd.DataFrame([{heading: name} | score_columns(scores) for name, scores in scores_by_name.items()])
