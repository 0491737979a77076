"""Each clip's label, subject, partition and fold, in one spelling."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, clean_text, count_noun, is_blank
from cry_experiments.config import Config
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import as_numbers_if_meant
from cry_experiments.data.manifest import PARTITIONS, Manifest, Skipped, parse_partition
from cry_experiments.data.metadata import METADATA_PREFIX, named_columns, trait_notes, with_outer_groups
from cry_experiments.data.named import donateacry
from cry_experiments.data.tables.columns import role_of
from feature_store.errors import InputError, unknown_name_error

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
        raise InputError(
            f"{unknown_name_error('label column', config.label, offered)} Choose one with --label.{_hints(clips)}"
        )
    if len(clips) and not clips[label].any():
        raise InputError(
            f"None of the {count_noun(len(clips), 'clip')} has a {label}. "
            f"Sort them into class folders, or list them in a manifest with a `{label}` column.{_hints(clips)}"
        )
    others = [name for name in offered if name not in (*_COLUMNS, label) and role_of(name, label) is None]
    metadata = clips[others].fillna("").apply(_one_spelling).add_prefix(METADATA_PREFIX)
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
        if name and not parse_partition(name):
            raise InputError(f"{clip}: {unknown_name_error('partition', name, PARTITIONS)}")
    return clips["partition"].map(lambda name: parse_partition(name) or "development")


def _of_classes(clips: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    labels, classes = clips["label"].map(casefold), tuple(re.sub(_FULL_STOP, "", name) for name in classes)
    for name in classes:
        if casefold(name) not in set(labels):
            raise unknown_name_error("class", name, set(clips["label"]))
    return clips[labels.isin([casefold(name) for name in classes])] if classes else clips


_MOST_SUGGESTIONS, _MOST_CLASSES, _NAMES_TO_TRY = 3, 20, 2000


def take_from_names(names: pd.Series, pattern: str, role: str) -> list[str]:
    """Gives each name's `label` or `subject`, which is the pattern's first group."""
    if (names == "").any():
        raise InputError(
            f"--{role}-pattern needs names, and {count_noun(int((names == '').sum()), 'row')} have no names. "
            f"Give the table a `name` or a `{role}` column. openSMILE names a row with its option -instname."
        )
    values = [_group(name, pattern) for name in names]
    if missed := [name for name, value in zip(names, values, strict=True) if not value]:
        raise InputError(
            f"--{role}-pattern '{pattern}' finds no {role} in {count_noun(len(missed), 'name')}: {abbreviate(missed)}."
        )
    return values


def suggest_label_patterns(names: pd.Series) -> str:
    """Gives a line for each pattern that parts the names into a few classes, the fewest first."""
    found = [(pattern, values) for pattern, values in _readings(names) if values.nunique() <= _MOST_CLASSES]
    return _lines("label", sorted(found, key=lambda reading: (_numbered(reading[1]), reading[1].nunique())))


def suggest_subject_patterns(names: pd.Series, labels: pd.Series) -> str:
    """Gives a line for each pattern that may hold the subject. Bare numbers come last, as they may count clips."""
    found = [
        (pattern, values)
        for pattern, values in _readings(names)
        if values.nunique() >= 3 and values.groupby(labels.to_numpy()[values.index]).nunique().max() > 1
    ]
    return _lines("subject", sorted(found, key=lambda reading: (_numbered(reading[1]), -reading[1].nunique())))


def _group(name: str, pattern: str) -> str:
    match = re.search(pattern, name if "/" in pattern else PurePosixPath(name).name)
    return (match and match[1]) or ""


def _candidates() -> Iterator[str]:
    yield from (r"^([A-Za-z]+[_-]?\d+)[_ .-]", r"^([^_]+)_", r"^([^-]+)-", r"^(\d+)[^\d.]", r"([^/]+)/[^/]+$")
    yield from (r"^([A-Za-z]+)", r"_([A-Za-z]+)", r"-([A-Za-z]+)")
    for separator in "_- ":
        for before in range(1, 5):
            yield from (
                f"^{f'[^{separator}]+{separator}' * before}({part})" for part in (f"[^{separator}.]+", "[A-Za-z]+")
            )
    yield from (r"([A-Za-z]+)\d*\.\w+$", r"\d([A-Z])")


def _readings(names: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """Each different way in which a pattern groups all of the names."""
    names, seen = names.reset_index(drop=True)[:: 1 + len(names) // _NAMES_TO_TRY], set()
    for pattern in _candidates():
        values = names.map(lambda name: _group(name, pattern))  # noqa: B023
        grouping = pd.factorize(values)[0].tobytes()
        if values.all() and 2 <= values.nunique() <= len(names) / 2 and grouping not in seen:
            seen.add(grouping)
            yield pattern, values


def _numbered(values: pd.Series) -> bool:
    """Whether they are numbers, or the same letter or two in front of a number."""
    return bool(values.str.fullmatch(r"[^\W\d]?\d+").all())


def _lines(role: str, readings: list[tuple[str, pd.Series]]) -> str:
    return "".join(
        f"\n      --{role}-pattern '{pattern}' gives {abbreviate(sorted(set(values)))}"
        for pattern, values in readings[:_MOST_SUGGESTIONS]
    )
