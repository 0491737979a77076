"""Each clip's label, subject, partition and fold, in one spelling."""

import re
from collections import Counter
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.corpus import donateacry
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.partitions import PARTITIONS, partition_named
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.text import count, folded, is_blank, some, tidy
from feature_store.errors import InputError, unknown

_COLUMNS = ["label", "subject", "partition", "fold"]
_LIKELY_PATTERNS = (r"^([A-Za-z]+[_-]?\d+)[_ .-]", r"^(\d+)[^\d.]", r"^([^_]+)_", r"^([^-]+)-", r"([^/]+)/[^/]+$")


def annotate(listing: Listing, config: Config) -> Listing:
    """The labelled clips of the chosen classes."""
    clips = _with_donateacry_annotations(listing.clips)
    own = ["clip", "path" if listing.features is None else "position", *clips.columns.intersection(["span"])]
    label, offered = folded(config.label), clips.columns.difference(own)
    if label not in offered:
        raise InputError(f"{unknown('label column', config.label, offered)} Choose one with --label.")
    if config.subject_pattern:
        clips["subject"] = _subjects(clips["clip"], config.subject_pattern)
    clips["label"] = clips[label]
    clips = clips.reindex(columns=[*own, *_COLUMNS], fill_value="").reset_index(names="row")
    clips[_COLUMNS] = clips[_COLUMNS].apply(_one_spelling)

    unlabelled = clips["label"] == ""
    place = " (row {})" if listing.clips.index.name == "row" else ""
    in_no_folder = label == "label" and not place
    reason = "unlabelled: it is in no class folder" if in_no_folder else f"unlabelled: it has no {label}"
    skipped = [Skipped(clip.clip, reason + place.format(clip.row)) for clip in clips[unlabelled].itertuples()]
    clips = _of_classes(clips[~unlabelled], config.classes).drop(columns="row")
    return replace(listing, clips=clips.assign(partition=_partitions(clips)), skipped=listing.skipped + skipped)


def suggest_subject_pattern(clips: pd.DataFrame) -> str | None:
    """A pattern that gives every clip a subject, if the names seem to hold one."""
    for pattern in _LIKELY_PATTERNS:
        subjects = pd.Series([_subject(clip, pattern) for clip in clips["clip"]], index=clips.index)
        is_the_class = subjects.groupby(clips["label"]).nunique().max() == 1
        if subjects.all() and 3 <= subjects.nunique() <= len(clips) / 2 and not is_the_class:
            return pattern
    return None


def _with_donateacry_annotations(clips: pd.DataFrame) -> pd.DataFrame:
    """The names fill in what the corpus doesn't say."""
    named = pd.DataFrame([donateacry.annotations(clip) for clip in clips["clip"]], index=clips.index).fillna("")
    if clips.index.name == "row" and "label" in clips:  # a table's empty label may be meant so
        named = named.drop(columns="label", errors="ignore")
    if "subject" in clips and clips["subject"].any():  # or one infant could have an id of each kind
        named = named.drop(columns="subject", errors="ignore")
    given = clips.reindex(columns=named.columns, fill_value="")
    return clips.assign(**{name: np.where(given[name] == "", named[name], given[name]) for name in named})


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
    return values.map(lambda value: "" if is_blank(value) else spelling[folded(value)])


def _partitions(clips: pd.DataFrame) -> pd.Series:
    for clip, name in zip(clips["clip"], clips["partition"], strict=True):
        if name and not partition_named(name):
            raise InputError(f"{clip}: {unknown('partition', name, PARTITIONS)}")
    return clips["partition"].map(lambda name: partition_named(name) or "development")


def _of_classes(clips: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    labels = clips["label"].map(folded)
    for name in classes:
        if folded(name) not in set(labels):
            raise unknown("class", name, set(clips["label"]))
    return clips[labels.isin([folded(name) for name in classes])] if classes else clips
