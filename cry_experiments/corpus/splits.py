"""Which clips are tested, which fold each other clip is in, and what that lets a score claim."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.corpus.annotations import suggest_subject_pattern
from cry_experiments.corpus.dealing import deal_folds, hold_out
from cry_experiments.corpus.groups import linked, subject_key
from cry_experiments.corpus.listing import Skipped
from cry_experiments.text import count, folded, some
from feature_store.errors import InputError
from feature_store.files import fingerprint

SplitKind = Literal["subject", "given", "clip"]
TEST = 0
"""The `fold` of test clips."""


@dataclass(frozen=True)
class Split:
    kind: SplitKind
    clips: pd.DataFrame
    """The corpus's columns, with `fold` as a number, and:

    `unit`: clips that share one are never parted.
    `group`: what intervals resample. A subject, joined with any that has the same audio.
    `scored`: false where a clip only trains.
    """
    folds: list[int]
    skipped: list[Skipped]
    notes: list[str]

    @property
    def development(self) -> pd.DataFrame:
        return self.clips[self.clips["fold"] != TEST]

    @property
    def classes(self) -> list[str]:
        return sorted(set(self.clips["label"]), key=folded)

    @property
    def fingerprint(self) -> str:
        """Runs that share it were scored on the same folds, so they can be compared in pairs."""
        clips = self.development
        described = zip(clips["audio"], clips["label"].map(folded), clips["group"], clips["fold"].tolist(), strict=True)
        return fingerprint([self.kind, self.folds, sorted(described)])

    def training(self, fold: int) -> pd.DataFrame:
        return self.development[self.development["fold"] != fold]

    def held_out(self, fold: int) -> pd.DataFrame:
        return self.clips[(self.clips["fold"] == fold) & self.clips["scored"]]


def split_kind(clips: pd.DataFrame, config: Config) -> SplitKind:
    """Needs no audio, so a corpus that can't be split is refused before extraction."""
    nameless = clips["clip"][clips["subject"] == ""]
    if config.split == "clip":
        return "clip"
    if nameless.empty:
        return "subject"
    if len(nameless) == len(clips) and (clips["partition"] == "test").any():
        return "given"
    pattern = suggest_subject_pattern(clips)
    raise InputError(
        f"{len(nameless):,} of {count(len(clips), 'clip')} have no subject ({some(nameless)}), "
        "so one infant could be on both sides of a split. Either:\n"
        "  - give a manifest with a `subject` column;\n"
        "  - take subjects from the file names with --subject-pattern"
        + (f" (these names suggest --subject-pattern '{pattern}')" if pattern else " REGEX")
        + ";\n  - or use --split clip, for a score that says nothing of unseen infants."
    )


def split_clips(clips: pd.DataFrame, config: Config) -> Split:
    kind = split_kind(clips, config)
    clips = with_groups(clips)
    clips["unit"] = clips["group"] if kind == "subject" else linked(clips["audio"])
    clips["tested"] = _tested(clips, config.test_size)
    reasons = _reasons_to_leave_out(clips)
    skipped = [Skipped(clip, reason) for clip, reason in zip(clips["clip"], reasons, strict=True) if reason]
    if clips["tested"].any() and clips["label"][clips["tested"] & (reasons == "")].nunique() < 2:
        raise InputError(_nothing_to_test(skipped))
    clips = clips[reasons == ""]

    development = clips[~clips["tested"]]
    folds, notes = _folds(development, config.folds)
    clips = clips.assign(fold=folds.reindex(clips.index, fill_value=TEST))
    stranded = sorted(label for label, spread in folds.groupby(development["label"]).nunique().items() if spread < 2)
    clips["scored"] = clips["tested"] | ~clips["label"].isin(stranded)
    for label in stranded:
        single = development["unit"][development["label"] == label].nunique() == 1
        cause = f"has one {'subject' if kind == 'subject' else 'clip'}" if single else "lies in one fold"
        notes.append(f"Class '{label}' {cause}, so it is trained on but left out of the cross-validated score.")

    scored_folds = sorted(set(folds.tolist()))[: 1 if config.folds == 1 else None]
    if clips["label"][clips["fold"].isin(scored_folds) & clips["scored"]].nunique() < 2:
        raise InputError(
            f"Fewer than two classes can be scored, of {some(sorted(set(clips['label'])), 8)}. "
            "Each needs clips from two subjects or more. Check the labels and the subjects."
        )
    return Split(kind, clips.drop(columns="tested"), scored_folds, skipped, notes)


def with_groups(clips: pd.DataFrame) -> pd.DataFrame:
    subjects = clips["subject"].map(subject_key).where(clips["subject"] != "", clips["audio"])
    return clips.assign(group=linked(clips["audio"], subjects))


def _tested(clips: pd.DataFrame, test_size: float | None) -> pd.Series:
    named = clips["partition"] == "test"
    if named.all():
        raise InputError("Every clip is in the test part, so there is nothing to train on.")
    if test_size is None:
        return named
    if named.any():
        raise InputError("The corpus names its own test part. Leave out --test-size.")
    held = hold_out(clips["label"].map(folded), clips["unit"], test_size)
    if not held.any():
        raise InputError("There are too few subjects to hold any out. Leave out --test-size.")
    return pd.Series(held, index=clips.index)


def _reasons_to_leave_out(clips: pd.DataFrame) -> pd.Series:
    development = clips[~clips["tested"]]
    first_fold = development.groupby("audio")["fold"].transform("min").reindex(clips.index)
    reasons = {
        "seen in training: the same audio is in the training part": clips["audio"].isin(development["audio"]),
        "seen in training: its subject is in the training part": clips["unit"].isin(development["unit"]),
        "unknown class: the training part has no clip of it": ~clips["label"].isin(development["label"]),
    }
    reasons = {reason: applies & clips["tested"] for reason, applies in reasons.items()}
    reasons["copy: the same audio is in another fold"] = ~clips["tested"] & (clips["fold"] != first_fold)
    return pd.Series(np.select(list(reasons.values()), list(reasons), ""), index=clips.index)


def _nothing_to_test(skipped: list[Skipped]) -> str:
    causes = pd.Series([reason for _, reason in skipped]).value_counts()
    left_out = "".join(f" {count(number, 'clip')} left out, {reason}." for reason, number in causes.items())
    return (
        f"The test part has fewer than two classes that can be scored.{left_out} "
        "Test on more subjects that are not in training, or drop the partition and use cross-validation."
    )


def _folds(clips: pd.DataFrame, asked: int) -> tuple[pd.Series, list[str]]:
    usual = Config().folds if asked == 1 else asked
    if (clips["fold"] != "").any():
        folds = _given_folds(clips)
        return folds, [f"The corpus's own {folds.nunique()} folds are used."]
    possible = min(usual, clips["unit"].nunique())
    folds = pd.Series(deal_folds(clips["label"].map(folded), clips["unit"], possible) + 1, index=clips.index)
    return folds, [f"There are only enough subjects for {count(possible, 'fold')}."] if possible < usual else []


def _given_folds(clips: pd.DataFrame) -> pd.Series:
    if (missing := clips["clip"][clips["fold"] == ""]).any():
        raise InputError(f"These clips have no fold: {some(missing)}. Fill the `fold` column, or remove it.")
    parted = clips[clips.groupby("unit")["fold"].transform("nunique") > 1]
    if not parted.empty:
        raise InputError(
            f"The `fold` column puts a subject in several folds: {some(sorted(set(parted['subject'])))}. "
            "Correct the column, or remove it to get folds that keep subjects together."
        )
    names = sorted(set(clips["fold"]), key=lambda name: (len(name), name))
    return clips["fold"].map({name: number for number, name in enumerate(names, start=1)})
