"""Each clip's label, subject, partition and fold, in one spelling."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold, clean_text, count_noun, is_blank
from cry_experiments.config import Config
from cry_experiments.data.groups import subject_key
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.metadata import METADATA, named_columns, trait_notes, with_outer_groups
from cry_experiments.data.named import donateacry
from cry_experiments.data.numeric_labels import as_numbers_if_meant
from cry_experiments.data.partitions import PARTITIONS, partition_named
from cry_experiments.data.patterns import suggest_label_patterns, suggest_subject_patterns, take_from_names
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.tables.columns import role_of
from feature_store.errors import InputError, unknown

_COLUMNS = ["label", "subject", "partition", "fold"]
_OF_A_TABLE_ROW = ["clip", "position", "row_name"]
_FULL_STOP = r"(?<=[^\s.])\s*[.。]\s*$"


def annotate(manifest: Manifest, config: Config) -> Manifest:
    """Gives the labelled clips of the chosen classes, with the corpus's other columns as metadata."""
    clips = _with_donateacry_annotations(manifest.clips)
    own = clips.columns.intersection(["clip", "path", "span"] if manifest.kind == "audio" else _OF_A_TABLE_ROW)
    label, names = casefold(config.label), names_of(clips)
    for role, column, pattern in (
        ("label", label, config.label_pattern),
        ("subject", "subject", config.subject_pattern),
    ):
        if pattern:
            clips[column] = take_from_names(names, pattern, role)
    if label not in (offered := clips.columns.difference(own)):
        raise InputError(f"{unknown('label column', config.label, offered)} Choose one with --label.{_hints(clips)}")
    if len(clips) and not clips[label].any():
        raise InputError(
            f"None of the {count_noun(len(clips), 'clip')} has a {label}. "
            f"Sort them into class folders, or list them in a manifest with a `{label}` column.{_hints(clips)}"
        )
    others = [name for name in offered if name not in (*_COLUMNS, label) and role_of(name, label) is None]
    metadata = clips[others].fillna("").apply(_one_spelling).add_prefix(METADATA)
    clips["label"] = clips[label].str.replace(_FULL_STOP, "", regex=True)
    clips = clips.reindex(columns=[*own, *_COLUMNS], fill_value="")
    clips = pd.concat([clips, metadata], axis=1).reset_index(names="row")
    clips[_COLUMNS] = clips[_COLUMNS].apply(_one_spelling)
    clips["subject"] = _one_spelling(clips["subject"], subject_key)
    for option, named in {"--confounds": config.confounds, "--log-columns": config.log_columns}.items():
        named_columns(clips, named, option)  # so that a misspelt name is met before extraction

    unlabelled = clips["label"] == ""
    place = " (row {})" if manifest.clips.index.name == "row" else ""
    in_no_folder = label == "label" and not place
    reason = "unlabelled: it is in no class folder" if in_no_folder else f"unlabelled: it has no {label}"
    skipped = [Skipped(clip.clip, reason + place.format(clip.row)) for clip in clips[unlabelled].itertuples()]
    clips = _of_classes(clips[~unlabelled], config.classes).drop(columns="row")
    labels, notes = as_numbers_if_meant(clips, config)
    if config.group:
        clips = with_outer_groups(clips, config.group)
    return replace(
        manifest,
        clips=clips.assign(label=labels, partition=_partitions(clips)),
        skipped=manifest.skipped + skipped,
        notes=manifest.notes + notes + trait_notes(clips, label),
    )


def subjects_of(clips: pd.DataFrame, pattern: str | None) -> pd.Series:
    """Gives each clip's subject, or "", without asking for a label."""
    if pattern:
        return _one_spelling(pd.Series(take_from_names(names_of(clips), pattern, "subject"), clips.index))
    return _one_spelling(_with_donateacry_annotations(clips).reindex(columns=["subject"])["subject"].fillna(""))


def names_of(clips: pd.DataFrame) -> pd.Series:
    """Gives the names that the user wrote, which a table's rows may lack or share."""
    return clips["row_name"] if "row_name" in clips else clips["clip"]


def _hints(clips: pd.DataFrame) -> str:
    names = names_of(clips)
    labels, subjects = suggest_label_patterns(names), suggest_subject_patterns(names, pd.Series("", names.index))
    return f"\n  If the names hold the label, and the infant, they suggest:{labels}{subjects}" if labels else ""


def _with_donateacry_annotations(clips: pd.DataFrame) -> pd.DataFrame:
    """The names fill in what the corpus doesn't say."""
    named = pd.DataFrame([donateacry.annotations(clip) for clip in clips["clip"]], index=clips.index).fillna("")
    if clips.index.name == "row" and "label" in clips:  # a table's empty label may be meant so
        named = named.drop(columns="label", errors="ignore")
    if "subject" in clips and clips["subject"].any():  # or one infant could have an id of each kind
        named = named.drop(columns="subject", errors="ignore")
    given = clips.reindex(columns=named.columns, fill_value="")
    return clips.assign(**{name: np.where(given[name] == "", named[name], given[name]) for name in named})


def _one_spelling(values: pd.Series, key: Callable[[str], str] = casefold) -> pd.Series:
    """Names with one key, such as those that differ in case or spacing, become their commonest spelling."""
    uses = Counter(map(clean_text, values))
    spelling = {key(name): name for name in sorted(uses, key=lambda name: (uses[name], name))}
    return values.map(lambda value: "" if is_blank(value) else spelling[key(clean_text(value))])


def _partitions(clips: pd.DataFrame) -> pd.Series:
    for clip, name in zip(clips["clip"], clips["partition"], strict=True):
        if name and not partition_named(name):
            raise InputError(f"{clip}: {unknown('partition', name, PARTITIONS)}")
    return clips["partition"].map(lambda name: partition_named(name) or "development")


def _of_classes(clips: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    labels, classes = clips["label"].map(casefold), tuple(re.sub(_FULL_STOP, "", name) for name in classes)
    for name in classes:
        if casefold(name) not in set(labels):
            raise unknown("class", name, set(clips["label"]))
    return clips[labels.isin([casefold(name) for name in classes])] if classes else clips
