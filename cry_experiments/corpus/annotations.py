"""Each clip's label, subject, partition and fold, in one spelling."""

import re
from collections import Counter
from pathlib import PurePosixPath

import pandas as pd

from cry_experiments.config import Config
from cry_experiments.corpus import donateacry
from cry_experiments.corpus.listing import PARTITIONS, Listing, Skipped
from cry_experiments.text import count, folded, some, tidy
from feature_store.errors import InputError, unknown

_COLUMNS = ["label", "subject", "partition", "fold"]
_NO_VALUE = frozenset({"", "-", "?", "na", "n/a", "#n/a", "nan", "null"})
_LIKELY_PATTERNS = (r"^([A-Za-z]+[_-]?\d+)[_ .-]", r"^(\d+)[^\d.]", r"^([^_]+)_", r"^([^-]+)-", r"([^/]+)/[^/]+$")


def annotate(listing: Listing, config: Config) -> Listing:
    """The labelled clips of the chosen classes."""
    clips = _with_donateacry_annotations(listing.clips)
    label = folded(config.label)
    if label not in clips or label == "path":
        raise unknown("label column", config.label, clips.columns.difference(["clip", "path"]))
    if config.subject_pattern:
        clips["subject"] = _subjects(clips["clip"], config.subject_pattern)
    clips["label"] = clips[label]
    clips = clips.reindex(columns=["clip", "path", *_COLUMNS], fill_value="")
    clips[_COLUMNS] = clips[_COLUMNS].apply(_one_spelling)
    clips["partition"] = _partitions(clips)

    unlabelled = clips["label"] == ""
    skipped = [Skipped(clip, f"unlabelled: it has no {label}") for clip in clips["clip"][unlabelled]]
    return Listing(_of_classes(clips[~unlabelled], config.classes), listing.skipped + skipped)


def suggest_subject_pattern(clips: pd.DataFrame) -> str | None:
    """A pattern that gives every clip a subject, if the names seem to hold one."""
    for pattern in _LIKELY_PATTERNS:
        subjects = pd.Series([_subject(clip, pattern) for clip in clips["clip"]], index=clips.index)
        is_the_class = subjects.groupby(clips["label"]).nunique().max() == 1
        if subjects.all() and 3 <= subjects.nunique() <= len(clips) / 2 and not is_the_class:
            return pattern
    return None


def _with_donateacry_annotations(clips: pd.DataFrame) -> pd.DataFrame:
    named = pd.DataFrame([donateacry.annotations(clip) for clip in clips["clip"]], index=clips.index).fillna("")
    given = clips.reindex(columns=named.columns, fill_value="")
    return clips.assign(**{column: given[column].mask(given[column] == "", named[column]) for column in named})


def _subject(clip: str, pattern: str) -> str:
    match = re.search(pattern, clip if "/" in pattern else PurePosixPath(clip).name)
    return (match and match[1]) or ""


def _subjects(clips: pd.Series, pattern: str) -> list[str]:
    subjects = [_subject(clip, pattern) for clip in clips]
    if missed := [clip for clip, subject in zip(clips, subjects, strict=True) if not subject]:
        raise InputError(
            f"--subject-pattern '{pattern}' finds no subject in {count(len(missed), 'name')}: {some(missed)}."
        )
    return subjects


def _one_spelling(values: pd.Series) -> pd.Series:
    """Names that differ in case or spacing become their commonest spelling."""
    uses = Counter(map(tidy, values))
    spelling = {folded(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return values.map(lambda value: "" if folded(value) in _NO_VALUE else spelling[folded(value)])


def _partitions(clips: pd.DataFrame) -> pd.Series:
    names = clips["partition"].map(folded)
    for clip, name in zip(clips["clip"], names, strict=True):
        if name and name not in PARTITIONS:
            raise InputError(f"{clip}: {unknown('partition', name, PARTITIONS)}")
    return names.map(lambda name: PARTITIONS.get(name, "development"))


def _of_classes(clips: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    labels = clips["label"].map(folded)
    for name in classes:
        if folded(name) not in set(labels):
            raise unknown("class", name, set(clips["label"]))
    return clips[labels.isin([folded(name) for name in classes])] if classes else clips
