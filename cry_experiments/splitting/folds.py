"""Which clips are tested, which fold each other clip is in, and what that lets a score claim."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, sorted_names
from cry_experiments.config import DEFAULT_FOLDS, Config
from cry_experiments.data.annotations import names_of, suggest_label_patterns, suggest_subject_patterns
from cry_experiments.data.groups import add_groups, linked, subject_key
from cry_experiments.data.labels import classes_or_all, is_numeric, label_keys
from cry_experiments.data.manifest import Skipped, format_reason_counts, leave_out
from cry_experiments.splitting.group_kfold import group_holdout, stratified_group_kfold
from feature_store.errors import InputError
from feature_store.runtime.files import short_digest

SplitKind = Literal["subject", "given", "clip"]
TEST = 0
"""The `fold` of test clips."""
NEVER_HELD_OUT = -1


@dataclass(frozen=True)
class Folds:
    kind: SplitKind
    clips: pd.DataFrame
    """The corpus's columns, with `fold` as a number, and:

    `split_group`: clips that share one are on the same side. It is the `group`, or in a split by clip the `recording`.
    `group`: what intervals resample. A subject, joined with any that has the same audio.
    `outer_group`: with `--group`, the `split_group`: a digest that stands for the site or family.
    `scored`: false where a clip only trains.
    """
    numbers: list[int]
    """Those of the folds that are scored."""
    skipped: list[Skipped]
    notes: list[str]
    doubt: str | None = None
    """Why the subject ids may not keep infants apart."""
    augmented_rows: pd.Series = field(default_factory=lambda: pd.Series(dtype=int))
    """By each row of the features that is of an altered copy, the row of its clip."""
    dealt: bool = True
    """False where the folds are the corpus's own."""

    @property
    def development(self) -> pd.DataFrame:
        return self.clips[self.clips["fold"] != TEST]

    @property
    def has_test(self) -> bool:
        return bool((self.clips["fold"] == TEST).any())

    @property
    def classes(self) -> list[str]:
        return [] if is_numeric(self.clips["label"]) else sorted_names(self.clips["label"])

    @property
    def fingerprint(self) -> str:
        """Runs that share it were scored on the same folds, so they can be compared in pairs."""
        clips = self.development
        described = clips.assign(label=label_keys(clips["label"]))[["audio", "label", "group", "fold", "scored"]]
        return short_digest([self.kind, self.numbers, sorted(described.to_numpy().tolist())])

    @property
    def name_fingerprint(self) -> str:
        """Runs that share it were scored on clips of the same names, labels and subjects, if on other folds."""
        clips = self.clips[self.clips["fold"].isin(self.numbers) & self.clips["scored"]]
        stems = [casefold(re.sub(r"^.*/|\.\w{2,4}(?=@|$)", "", name)) for name in clips["clip"]]
        described = zip(stems, label_keys(clips["label"]), clips["subject"].map(subject_key), strict=True)
        return (
            short_digest([len(self.numbers), "outer_group" in clips, sorted(described)])
            if self.kind == "subject"
            else self.fingerprint
        )

    def only(self, classes: Collection[str]) -> Self:
        return replace(self, clips=self.clips[self.clips["label"].isin(classes)])

    def redeal(self) -> Self:
        """Gives the folds that these clips' labels lead to. A corpus's own folds stay as they are."""
        if not self.dealt:
            return self
        in_folds = self.clips[self.clips["fold"] > TEST]
        numbers = _dealt(in_folds, in_folds["fold"].nunique())
        return replace(self, clips=self.clips.assign(fold=numbers.combine_first(self.clips["fold"]).astype(int)))

    def training(self, fold: int) -> pd.DataFrame:
        return self.development[self.development["fold"] != fold]

    @property
    def headline_clips(self) -> pd.DataFrame:
        """The clips of the test part or, without one, those that are scored in cross-validation."""
        return self.clips[self.clips["fold"].isin([TEST] if self.has_test else self.numbers) & self.clips["scored"]]

    def augmented_clips(self, clips: pd.DataFrame) -> pd.DataFrame:
        """Gives their altered copies, each with its clip's columns and with its own row as the index."""
        own = self.augmented_rows[self.augmented_rows.isin(clips.index)]
        return clips.loc[own].set_axis(own.index)

    def held_out(self, fold: int) -> pd.DataFrame:
        return self.clips[(self.clips["fold"] == fold) & self.clips["scored"]]


def choose_split_kind(clips: pd.DataFrame, config: Config) -> SplitKind:
    """Needs no audio, so a corpus that can't be split is refused before extraction."""
    nameless = clips["clip"][clips["subject"] == ""]
    if clips["label"].nunique() == 1:
        hints = "" if config.classes else suggest_label_patterns(names_of(clips))
        raise InputError(
            f"There is only one class, '{clips['label'].iloc[0]}'. Give --data a corpus with two or more."
            + (hints and f"\n  If the names hold the label, they suggest:{hints}")
        )
    if config.split == "clip":
        return "clip"
    if nameless.empty:
        return "subject"
    if len(nameless) == len(clips) and (clips["partition"] == "test").any():
        return "given"
    hints = suggest_subject_patterns(names_of(clips), clips["label"])
    raise InputError(
        f"{len(nameless):,} of {count_noun(len(clips), 'clip')} have no subject ({abbreviate(nameless)}), "
        "so one infant could be on both sides of a split. Either:\n"
        "  - give a manifest with a `subject` column;\n"
        "  - take subjects from the file names with --subject-pattern"
        + (f". These names suggest:{hints}" if hints else " '^([^_]+)_', for baby12_004.wav")
        + "\n  - or use --split clip, for a score that says nothing of unseen infants."
    )


def make_folds(clips: pd.DataFrame, config: Config, seen: pd.Series | None = None) -> Folds:
    """`seen` marks the clips that the starting model was trained on. They, and their subjects, are never held out."""
    kind = choose_split_kind(clips, config)
    clips = add_groups(clips)
    clips["split_group"] = clips["group"] if kind == "subject" else clips["recording"]
    if "outer_group" in clips:
        clips = _in_outer_groups(clips)
    if config.group or config.folds == "loo":  # these take the place of the corpus's own folds
        clips["fold"] = ""
    clips["tested"] = _tested(clips, config.test_size)
    clips["seen"] = (
        False if seen is None else (whole := clips["split_group" if config.group else "group"]).isin(whole[seen])
    )
    if config.split == "subject":
        _refuse_parted_subjects(clips[~clips["tested"] & (clips["fold"] != "") & (clips["subject"] != "")])
    has_test_part = clips["tested"].any()
    clips, skipped = leave_out(clips, _reasons_to_leave_out(clips))
    if has_test_part and clips["label"][clips["tested"]].nunique() < 2:
        raise InputError(_nothing_to_test(skipped))

    unseen = clips[~clips["tested"] & ~clips["seen"]]
    folds, notes = _folds(unseen, config) if len(unseen) else (pd.Series(dtype=int), [])
    clips["fold"] = folds.reindex(clips.index, fill_value=NEVER_HELD_OUT).mask(clips["tested"], TEST)
    spread = folds.groupby(classes_or_all(unseen["label"])).nunique()
    stranded = list(spread.index[spread < 2]) if seen is None else []
    clips["scored"] = clips["tested"] | ~classes_or_all(clips["label"]).isin(stranded)
    for label in stranded:
        single = unseen["split_group"][classes_or_all(unseen["label"]) == label].nunique() == 1
        cause = (
            f"has one {config.group or ('subject' if kind == 'subject' else 'clip')}" if single else "lies in one fold"
        )
        notes.append(f"Class '{label}' {cause}, so it is trained on but left out of the cross-validated score.")
    if clips["seen"].any():
        notes.append(
            f"The starting model knows the subjects of {count_noun(clips['seen'].sum(), 'clip')}: those only train."
        )

    scored_folds = sorted(set(folds.tolist()))[: 1 if config.folds == 1 else None]
    scorable = clips["label"][clips["fold"].isin(scored_folds) & clips["scored"]].nunique() >= 2
    if not (scorable or clips["seen"].any()):
        raise InputError(
            f"Fewer than two classes can be scored, of {abbreviate(sorted(set(clips['label'])), 8)}. "
            f"Each needs clips from two {config.group or 'subject'}s or more. Check the labels and the subjects."
        )
    numbers = scored_folds if scorable else []
    dealt = not _has_own_folds(unseen, config)
    return Folds(kind, clips.drop(columns=["tested", "seen"]), numbers, skipped, notes, dealt=dealt)


def _strata(clips: pd.DataFrame) -> pd.Series:
    """What is spread evenly over the folds: the classes, or subjects with low, middle and high numbers."""
    if not is_numeric(clips["label"]):
        return label_keys(clips["label"])
    ranks = clips.groupby("split_group")["label"].mean().round(9).rank(pct=True)
    return clips["split_group"].map(np.ceil(ranks * min(4, 1 + len(ranks) // 10)))


def _in_outer_groups(clips: pd.DataFrame) -> pd.DataFrame:
    """Where a label goes with a whole site or family, its subjects are no separate evidence for an interval."""
    outer = linked(clips["split_group"], clips["outer_group"])
    if outer.nunique() < 2:
        raise InputError(
            "--group leaves nothing to hold out: its column has one value, or subjects or copies tie all of its values "
            "together. Each subject should have one value."
        )
    one_label = (clips["label"].groupby(outer).transform("nunique") == 1).mean() > 0.5
    counts_whole = one_label or _goes_with(clips, outer)
    return clips.assign(split_group=outer, outer_group=outer, group=outer if counts_whole else clips["group"])


def _goes_with(clips: pd.DataFrame, outer: pd.Series) -> bool:
    """Whether over half of the label's variance lies between the outer groups, beyond what their subjects cause."""
    labels = clips[["label"]] if is_numeric(clips["label"]) else pd.get_dummies(clips["label"], dtype=float)
    subjects = labels.groupby([outer, clips["group"]]).mean()
    departures = subjects - subjects.groupby(level=0).transform("mean")
    within = (departures**2).to_numpy().sum() / max(len(subjects) - outer.nunique(), 1)
    between = subjects.var().sum() - within
    return len(subjects) > outer.nunique() and bool(between > labels.var(ddof=0).sum() / 2)


def _tested(clips: pd.DataFrame, test_size: float | None) -> pd.Series:
    named = clips["partition"] == "test"
    if named.all():
        raise InputError("Every clip is in the test part, so there is nothing to train on.")
    if test_size is None:
        return named
    if named.any():
        raise InputError("The corpus names its own test part. Leave out --test-size.")
    held = group_holdout(_strata(clips), clips["split_group"], test_size)
    if not held.any():
        raise InputError("There are too few subjects to hold any out. Leave out --test-size.")
    return pd.Series(held, index=clips.index)


def _reasons_to_leave_out(clips: pd.DataFrame) -> dict[str, pd.Series]:
    development = clips[~clips["tested"]]
    in_development = {name: clips[name].isin(development[name]) for name in ("recording", "split_group")}
    untestable = {
        "seen in training: its recording, or a near-copy, is in the training part": in_development["recording"],
        "seen in training: its subject is in the training part": in_development["split_group"],
        "seen in training: the starting model knows it or its subject": clips["seen"],
        "unknown class: the training part has no clip of it": ~classes_or_all(clips["label"]).isin(
            classes_or_all(development["label"])
        ),
    }
    given = development[development["fold"] != ""]
    in_another_fold = {
        "copy: its recording, or a near-copy, is in another fold": "recording",
        "copy: its subject shares a recording with one in another fold": "split_group",
    }
    first_fold = given.groupby("split_group")["fold"].transform("min")
    moved = given[given["fold"] != first_fold]
    return {reason: applies & clips["tested"] for reason, applies in untestable.items()} | {
        reason: clips.index.to_series().isin(moved.index[moved[tie].isin(given[tie].drop(moved.index))])
        for reason, tie in in_another_fold.items()
    }


def _nothing_to_test(skipped: list[Skipped]) -> str:
    return (
        f"The test part has fewer than two classes that can be scored.{format_reason_counts(skipped)}\n"
        "Test on more subjects that are not in training, or drop the partition and use cross-validation."
    )


def _has_own_folds(clips: pd.DataFrame, config: Config) -> bool:
    return bool((clips["fold"] != "").any()) and config.folds != "loo" and not config.group


def _dealt(clips: pd.DataFrame, folds: int) -> pd.Series:
    return pd.Series(stratified_group_kfold(_strata(clips), clips["split_group"], folds) + 1, clips.index)


def _folds(clips: pd.DataFrame, config: Config) -> tuple[pd.Series, list[str]]:
    if _has_own_folds(clips, config):
        folds = _given_folds(clips)
        return folds, [f"The corpus's own {folds.nunique()} folds are used."]
    groups = clips["split_group"].nunique()
    wanted = groups if config.folds == "loo" else DEFAULT_FOLDS if config.folds == 1 else config.folds
    units = f"values of `{config.group}`" if config.group else "subjects"
    too_few = f"There are only enough {units} for {count_noun(groups, 'fold')}."
    return _dealt(clips, min(wanted, groups)), [too_few] if groups < wanted else []


def _refuse_parted_subjects(named: pd.DataFrame) -> None:
    parted = named[named.groupby(named["subject"].map(subject_key))["fold"].transform("nunique") > 1]
    if not parted.empty:
        raise InputError(
            f"The `fold` column puts a subject in several folds: {abbreviate(sorted(set(parted['subject'])))}. "
            "Correct the column, or remove it to get folds that keep subjects together."
        )


def _given_folds(clips: pd.DataFrame) -> pd.Series:
    if (missing := clips["clip"][clips["fold"] == ""]).any():
        raise InputError(f"These clips have no fold: {abbreviate(missing)}. Fill the `fold` column, or remove it.")
    names = sorted(set(clips["fold"]), key=lambda name: (len(name), name))
    return clips["fold"].map({name: number for number, name in enumerate(names, start=1)})
