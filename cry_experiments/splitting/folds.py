"""The `Folds`: which clips are tested, which fold each other clip is in, and what that lets a score claim."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Config
from cry_experiments.data.annotations import get_names, suggest_label_patterns, suggest_subject_patterns
from cry_experiments.data.groups import add_groups, link_groups, subject_key
from cry_experiments.data.labels import UNIT, classes_or_all, find_unit, is_numeric, label_keys, list_classes
from cry_experiments.data.manifest import Skipped, format_reason_counts, leave_out
from cry_experiments.options import DEFAULT_FOLDS
from cry_experiments.splitting import group_holdout, stratified_group_kfold
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

SplitKind = Literal["subject", "given", "clip"]
TEST = 0
"""The `fold` of test clips."""
NEVER_HELD_OUT = -1
"""The `fold` of clips that train in every fold, because the starting model knows them."""

# The smallest of the `NestedSubsets`.
_MIN_GROUPS_PER_CLASS = 2
"""A model may set one aside to validate on."""
_MIN_GROUPS = 3


@dataclass(frozen=True)
class Folds:
    """A corpus's clips, each in its fold. This alone decides what is held out from what.

    Folds depend only on the corpus and the split options, so any two runs on a corpus can be compared in pairs.
    `clips` has the corpus's index and columns, with these changed or added:

    - `fold`: a number from 1 up, `TEST` or `NEVER_HELD_OUT`;
    - `split_group`: clips that share one are on the same side. It is the `group`, or in a split by clip the
      `recording`;
    - `group`: what intervals resample. It is a subject, joined with any that has the same audio;
    - `outer_group`: with `--group`, the same as `split_group`, which is then a digest for the site or the relatives;
    - `scored`: false where a clip only trains;
    - `unit`: `subject` if the corpus's label belongs to the subject, and otherwise `clip`.

    Attributes:
        kind: What is kept apart: each `subject`, only the corpus's `given` test part, or only each `clip`.
        numbers: The folds that are scored.
        skipped: The clips that the split had to leave out.
        notes: Sentences about the split, for the report.
        doubt: Why the subject ids may not keep infants apart, or None.
        augmented_rows: Indexed by each augmented row of the features, the row of its original clip.
        dealt: False where the corpus gave the folds itself.
    """

    kind: SplitKind
    clips: pd.DataFrame
    numbers: list[int]
    skipped: list[Skipped]
    notes: list[str]
    doubt: str | None = None
    augmented_rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=int))
    dealt: bool = True

    @property
    def development(self) -> pd.DataFrame:
        """All clips outside the test part."""
        return self.clips[self.clips["fold"] != TEST]

    @property
    def has_test(self) -> bool:
        """Whether there is a test part."""
        return bool((self.clips["fold"] == TEST).any())

    @property
    def classes(self) -> list[str]:
        """The classes in order. A regression has none."""
        return list_classes(self.clips["label"])

    @property
    def headline_clips(self) -> pd.DataFrame:
        """The clips of the test part or, without one, those that are scored in cross-validation."""
        return self._scored_clips([TEST] if self.has_test else self.numbers)

    @property
    def fingerprint(self) -> str:
        """A digest that runs share if they were scored on the same folds, and so can be compared in pairs."""
        clips = self.development
        rows = clips.assign(label=label_keys(clips["label"]))[["audio", "label", "group", "fold", "scored"]]
        return short_digest([self.kind, self.numbers, sorted(rows.to_numpy().tolist())])

    @property
    def name_fingerprint(self) -> str:
        """A digest that runs share if their scored clips had the same names, labels and subjects, in whatever folds."""
        if self.kind != "subject":
            return self.fingerprint
        clips = self._scored_clips(self.numbers)
        stems = [casefold(re.sub(r"^.*/|\.\w{2,4}(?=@|$)", "", name)) for name in clips["clip"]]
        rows = zip(stems, label_keys(clips["label"]), clips["subject"].map(subject_key), strict=True)
        return short_digest([len(self.numbers), "outer_group" in clips, sorted(rows)])

    def training(self, fold: int) -> pd.DataFrame:
        """Return the clips that a fold trains on. For `TEST`, these are all development clips."""
        return self.development[self.development["fold"] != fold]

    def held_out(self, fold: int) -> pd.DataFrame:
        """Return the clips that a fold is scored on."""
        return self._scored_clips([fold])

    def augmented_clips(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Return the augmented versions of these clips. Each has its original's columns, and its row as the index."""
        originals = self.augmented_rows[self.augmented_rows.isin(clips.index)]
        return clips.loc[originals].set_axis(originals.index)

    def only(self, classes: Collection[str]) -> Self:
        """Return the same folds, with the clips of these classes alone."""
        return replace(self, clips=self.clips[self.clips["label"].isin(classes)])

    def redeal(self) -> Self:
        """Return the folds that the clips' present labels lead to. Folds that the corpus gave stay as they are."""
        if not self.dealt:
            return self
        in_folds = self.clips[self.clips["fold"] > TEST]
        numbers = _deal(in_folds, in_folds["fold"].nunique())
        return replace(self, clips=self.clips.assign(fold=numbers.combine_first(self.clips["fold"]).astype(int)))

    def _scored_clips(self, folds: list[int]) -> pd.DataFrame:
        return self.clips[self.clips["fold"].isin(folds) & self.clips["scored"]]


def make_folds(clips: pd.DataFrame, config: Config, seen: pd.Series | None = None) -> Folds:
    """Split a corpus's clips into a test part, if there is to be one, and folds.

    `seen` marks the clips that the starting model was trained on. They, and their subjects, are never held out.
    """
    kind = choose_split_kind(clips, config)
    clips = add_groups(clips)
    clips[UNIT] = find_unit(clips)
    clips["split_group"] = clips["group"] if kind == "subject" else clips["recording"]
    if "outer_group" in clips:
        clips = _apply_outer_groups(clips)
    if config.group or config.folds == "loo":  # these take the place of the folds that the corpus gives
        clips["fold"] = ""

    clips["tested"] = _choose_test_part(clips, config.test_size)
    clips["seen"] = False
    if seen is not None:
        groups = clips["split_group" if config.group else "group"]
        clips["seen"] = groups.isin(groups[seen])
    if config.split == "subject":
        _check_subjects_in_one_fold(clips)
    clips, skipped = _drop_leaking_clips(clips)

    unseen = clips[~clips["tested"] & ~clips["seen"]]
    has_given_folds = bool((unseen["fold"] != "").any())
    folds, notes = _assign_folds(unseen, has_given_folds, config)
    clips["fold"] = folds.reindex(clips.index, fill_value=NEVER_HELD_OUT).mask(clips["tested"], TEST)

    # A class within one fold would be scored by a model that never learnt it, unless the starting model has.
    folds_per_class = folds.groupby(classes_or_all(unseen["label"])).nunique()
    unscored_classes = list(folds_per_class.index[folds_per_class < 2]) if seen is None else []
    clips["scored"] = clips["tested"] | ~classes_or_all(clips["label"]).isin(unscored_classes)
    unit = config.group or ("subject" if kind == "subject" else "clip")
    notes += [_describe_unscored_class(unseen, label, unit) for label in unscored_classes]
    if clips["seen"].any():
        count = count_noun(clips["seen"].sum(), "clip")
        notes.append(f"The starting model knows the subjects of {count}: those only train.")

    numbers = _choose_scored_folds(clips, folds, config)
    return Folds(kind, clips.drop(columns=["tested", "seen"]), numbers, skipped, notes, dealt=not has_given_folds)


def choose_split_kind(clips: pd.DataFrame, config: Config) -> SplitKind:
    """Return how the clips can be split. It needs no audio, so an unfit corpus is refused before extraction."""
    if clips["label"].nunique() == 1:
        message = f"There is only one class, '{clips['label'].iloc[0]}'. Give --data a corpus with two or more."
        suggestions = "" if config.classes else suggest_label_patterns(get_names(clips))
        if suggestions:
            message += f"\n  If the names hold the label, they suggest:{suggestions}"
        raise InputError(message)

    without_subject = clips["clip"][clips["subject"] == ""]
    if config.split == "clip":
        return "clip"
    if without_subject.empty:
        return "subject"
    if len(without_subject) == len(clips) and (clips["partition"] == "test").any():
        return "given"

    suggestions = suggest_subject_patterns(get_names(clips), clips["label"])
    example = f". These names suggest:{suggestions}" if suggestions else " '^([^_]+)_', for baby12_004.wav"
    raise InputError(
        f"{len(without_subject):,} of {count_noun(len(clips), 'clip')} have no subject "
        f"({abbreviate(without_subject)}), so one infant could be on both sides of a split. Either:\n"
        "  - give a manifest with a `subject` column, or name its column with --subject;\n"
        f"  - take subjects from the file names with --subject-pattern{example}\n"
        "  - or use --split clip, for a score that says nothing of unseen infants."
    )


def _apply_outer_groups(clips: pd.DataFrame) -> pd.DataFrame:
    """Split by the column that `--group` names, such as a site."""
    outer = link_groups(clips["split_group"], clips["outer_group"])
    if outer.nunique() < 2:
        raise InputError(
            "--group leaves nothing to hold out: its column has one value, or subjects or copies tie all of its values "
            "together. Each subject should have one value."
        )
    clips = clips.assign(split_group=outer, outer_group=outer)

    # Where a label goes with a whole outer group, its subjects are no separate evidence for an interval.
    mostly_have_one_label = (clips["label"].groupby(outer).transform("nunique") == 1).mean() > 0.5
    if mostly_have_one_label or _label_follows_outer_groups(clips, outer):
        clips["group"] = outer
    return clips


def _label_follows_outer_groups(clips: pd.DataFrame, outer: pd.Series) -> bool:
    """Return whether over half of the label's variance is between outer groups, beyond what their subjects cause."""
    labels = clips[["label"]] if is_numeric(clips["label"]) else pd.get_dummies(clips["label"], dtype=float)
    subject_means = labels.groupby([outer, clips["group"]]).mean()
    deviations = subject_means - subject_means.groupby(level=0).transform("mean")
    within = (deviations**2).to_numpy().sum() / max(len(subject_means) - outer.nunique(), 1)
    between = subject_means.var().sum() - within
    return len(subject_means) > outer.nunique() and bool(between > labels.var(ddof=0).sum() / 2)


def _choose_test_part(clips: pd.DataFrame, test_size: float | None) -> pd.Series:
    """Mark the test clips: those that the corpus names, or a share of the groups."""
    is_given = clips["partition"] == "test"
    if is_given.all():
        raise InputError("Every clip is in the test part, so there is nothing to train on.")
    if test_size is None:
        return is_given
    if is_given.any():
        raise InputError("The corpus names its own test part. Leave out --test-size.")

    is_held_out = group_holdout(_strata(clips), clips["split_group"], test_size)
    if not is_held_out.any():
        raise InputError("There are too few subjects to hold any out. Leave out --test-size.")
    return pd.Series(is_held_out, index=clips.index)


def _check_subjects_in_one_fold(clips: pd.DataFrame) -> None:
    given = clips[~clips["tested"] & (clips["fold"] != "") & (clips["subject"] != "")]
    parted = given[given.groupby(given["subject"].map(subject_key))["fold"].transform("nunique") > 1]
    if not parted.empty:
        raise InputError(
            f"The `fold` column puts a subject in several folds: {abbreviate(sorted(set(parted['subject'])))}. "
            "Correct the column, or remove it to get folds that keep subjects together."
        )


def _drop_leaking_clips(clips: pd.DataFrame) -> tuple[pd.DataFrame, list[Skipped]]:
    """Leave out the test clips that can't be scored fairly, and the clips that tie given folds together."""
    is_tested = clips["tested"]
    development = clips[~is_tested]
    shares_recording = clips["recording"].isin(development["recording"])
    shares_group = clips["split_group"].isin(development["split_group"])
    has_known_class = classes_or_all(clips["label"]).isin(classes_or_all(development["label"]))

    # A group that lies in several given folds keeps its clips in the first.
    given = development[development["fold"] != ""]
    is_in_first_fold = given["fold"] == given.groupby("split_group")["fold"].transform("min")
    kept = given[is_in_first_fold]
    is_stray = clips.index.isin(given.index[~is_in_first_fold])
    repeats_recording = is_stray & clips["recording"].isin(kept["recording"])
    repeats_group = is_stray & clips["split_group"].isin(kept["split_group"])

    reasons = {
        "seen in training: its recording, or a near-copy, is in the training part": is_tested & shares_recording,
        "seen in training: its subject is in the training part": is_tested & shares_group,
        "seen in training: the starting model knows it or its subject": is_tested & clips["seen"],
        "unknown class: the training part has no clip of it": is_tested & ~has_known_class,
        "copy: its recording, or a near-copy, is in another fold": repeats_recording,
        "copy: its subject shares a recording with one in another fold": repeats_group,
    }
    clips, skipped = leave_out(clips, reasons)
    if is_tested.any() and clips["label"][clips["tested"]].nunique() < 2:
        raise InputError(
            f"The test part has fewer than two classes that can be scored.{format_reason_counts(skipped)}\n"
            "Test on more subjects that are not in training, or drop the partition and use cross-validation."
        )
    return clips, skipped


def _assign_folds(clips: pd.DataFrame, has_given_folds: bool, config: Config) -> tuple[pd.Series, list[str]]:
    """Return each clip's fold, from 1 up, and any notes."""
    if not len(clips):
        return pd.Series(dtype=int), []
    if has_given_folds:
        folds = _number_given_folds(clips)
        return folds, [f"The corpus's own {folds.nunique()} folds are used."]

    groups = clips["split_group"].nunique()
    if config.folds == "loo":
        wanted = groups
    elif config.folds == 1:  # only the first of the usual folds is then scored
        wanted = DEFAULT_FOLDS
    else:
        wanted = config.folds

    notes: list[str] = []
    if groups < wanted:
        units = f"values of `{config.group}`" if config.group else "subjects"
        notes.append(f"There are only enough {units} for {count_noun(groups, 'fold')}.")
    return _deal(clips, min(wanted, groups)), notes


def _number_given_folds(clips: pd.DataFrame) -> pd.Series:
    missing = clips["clip"][clips["fold"] == ""]
    if missing.any():
        raise InputError(f"These clips have no fold: {abbreviate(missing)}. Fill the `fold` column, or remove it.")
    names = sorted(set(clips["fold"]), key=lambda name: (len(name), name))
    return clips["fold"].map({name: number for number, name in enumerate(names, start=1)})


def _deal(clips: pd.DataFrame, folds: int) -> pd.Series:
    return pd.Series(stratified_group_kfold(_strata(clips), clips["split_group"], folds) + 1, clips.index)


def _strata(clips: pd.DataFrame) -> pd.Series:
    """Return what is spread evenly over the folds: the classes, or subjects with low, middle and high numbers."""
    if not is_numeric(clips["label"]):
        return label_keys(clips["label"])
    ranks = clips.groupby("split_group")["label"].mean().round(9).rank(pct=True)
    bins = min(4, 1 + len(ranks) // 10)
    return clips["split_group"].map(np.ceil(ranks * bins))


def _describe_unscored_class(clips: pd.DataFrame, label: str, unit: str) -> str:
    groups = clips["split_group"][classes_or_all(clips["label"]) == label].nunique()
    cause = f"has one {unit}" if groups == 1 else "lies in one fold"
    return f"Class '{label}' {cause}, so it is trained on but left out of the cross-validated score."


def _choose_scored_folds(clips: pd.DataFrame, folds: pd.Series, config: Config) -> list[int]:
    """Return the numbers of the folds to score. There may be none only where a starting model knows the clips."""
    numbers = sorted(set(folds.tolist()))
    if config.folds == 1:
        numbers = numbers[:1]
    if clips["label"][clips["fold"].isin(numbers) & clips["scored"]].nunique() >= 2:
        return numbers
    if clips["seen"].any():
        return []
    raise InputError(
        f"Fewer than two classes can be scored, of {abbreviate(sorted(set(clips['label'])), 8)}. "
        f"Each needs clips from two {config.group or 'subject'}s or more. Check the labels and the subjects."
    )


@dataclass(frozen=True)
class NestedSubsets:
    """A random order of one fold's training groups, for a learning curve.

    A subset is the first so many, and so holds each smaller one.

    Attributes:
        fewest: The size of the smallest subset that can be trained on.
    """

    folds: Folds
    fold: int
    order: pd.Index
    fewest: int

    @classmethod
    def drawn(cls, folds: Folds, fold: int, rng: np.random.Generator) -> Self:
        """Draw an order in which each subset has the classes in about their usual shares.

        Numeric labels aren't stratified.
        """
        training = folds.training(fold)
        strata = np.zeros(len(training)) if is_numeric(training["label"]) else training["label"]
        has_class = pd.crosstab(training["split_group"], strata) > 0
        rarest_first = has_class.sum().to_numpy().argsort(kind="stable")
        has_class = has_class.iloc[rng.permutation(len(has_class)), rarest_first]

        # The first groups of each class go to the front. The others are spread evenly, by their rarest class.
        is_needed = (has_class & (has_class.cumsum() <= _MIN_GROUPS_PER_CLASS)).any(axis="columns")
        by_rarest_class = has_class.groupby(has_class.idxmax(axis="columns"))
        position = (by_rarest_class.cumcount() + 0.5) / by_rarest_class.transform("size")
        order = position.mask(is_needed, 0).sort_values(kind="stable").index
        return cls(folds, fold, order, max(int(is_needed.sum()), _MIN_GROUPS))

    def first(self, groups: int) -> Folds:
        """Return folds in which this fold holds out the same clips as ever, and trains on so many groups."""
        training = self.folds.training(self.fold)
        left_out = training.index[training["split_group"].isin(self.order[groups:])]
        return replace(self.folds, clips=self.folds.clips.drop(left_out))
