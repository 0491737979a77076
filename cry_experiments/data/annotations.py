"""Gives each clip its label, subject, partition and fold, in one spelling.

They come from the corpus's columns, or from the clips' names by a pattern. Where they are missing, patterns are
suggested.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import PurePosixPath
from typing import NamedTuple

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, clean_text, count_noun, is_blank
from cry_experiments.config import Config
from cry_experiments.data.groups import subject_key
from cry_experiments.data.labels import parse_labels
from cry_experiments.data.manifest import PARTITIONS, Manifest, Skipped, parse_partition
from cry_experiments.data.metadata import (
    METADATA_PREFIX,
    add_outer_groups,
    check_column_names,
    describe_trait_conflicts,
)
from cry_experiments.data.named import donateacry
from cry_experiments.data.tables.columns import find_role
from feature_store.errors import InputError, unknown_name_error

_ANNOTATIONS = ["label", "subject", "partition", "fold"]
_AUDIO_COLUMNS = ["clip", "path", "span"]
_TABLE_COLUMNS = ["clip", "position", "row_name"]
_FULL_STOP = r"(?<=[^\s.])\s*[.。]\s*$"

_MAX_SUGGESTIONS = 3
_MAX_SUGGESTED_CLASSES = 20
_MAX_NAMES_TRIED = 2000


def annotate(manifest: Manifest, config: Config) -> Manifest:
    """Return the labelled clips of the chosen classes, with the corpus's other columns as metadata."""
    clips = _fill_from_donateacry_names(manifest.clips)
    id_columns = clips.columns.intersection(_AUDIO_COLUMNS if manifest.kind == "audio" else _TABLE_COLUMNS)
    label_column = casefold(config.label)
    names = get_names(clips)
    if config.label_pattern:
        clips[label_column] = _extract_from_names(names, config.label_pattern, "label")
    if config.subject_pattern:
        clips["subject"] = _extract_from_names(names, config.subject_pattern, "subject")

    clips = _tidy_columns(clips, id_columns, config.label)
    # A misspelt name is refused now, before extraction.
    check_column_names(clips, config.confounds, "--confounds")
    check_column_names(clips, config.log_columns, "--log-columns")

    is_unlabelled = clips["label"] == ""
    is_from_table = manifest.clips.index.name == "row"  # a table's reader indexes the clips by their row numbers
    skipped = _list_unlabelled(clips[is_unlabelled], label_column, has_row_numbers=is_from_table)
    listed = clips[["clip", "subject"]]
    clips = _keep_classes(clips[~is_unlabelled], config.classes).drop(columns="row")
    listed = listed.assign(other_class=~is_unlabelled & ~listed.index.isin(clips.index))
    labels, notes = parse_labels(clips, config)
    if config.group:
        clips = add_outer_groups(clips, config.group)
    return replace(
        manifest,
        clips=clips.assign(label=labels, partition=_parse_partitions(clips)),
        skipped=manifest.skipped + skipped,
        notes=manifest.notes + notes + describe_trait_conflicts(clips, label_column),
        listed=pd.concat([_list_skipped(manifest, config.subject_pattern), listed], ignore_index=True),
    )


def read_subjects(clips: pd.DataFrame, pattern: str | None) -> pd.Series:
    """Return each clip's subject, or "", without asking for a label."""
    if pattern:
        subjects = pd.Series(_extract_from_names(get_names(clips), pattern, "subject"), clips.index)
    else:
        subjects = _fill_from_donateacry_names(clips).reindex(columns=["subject"], fill_value="")["subject"].fillna("")
    return _unify_spelling(subjects)


def unify_subjects(subjects: pd.Series) -> pd.Series:
    """Give the spellings of one id, such as `Baby_03` and `baby3`, the commonest of them."""
    return _unify_spelling(subjects, subject_key)


def get_names(clips: pd.DataFrame) -> pd.Series:
    """Return the names that the user wrote, which a table's rows may lack or share."""
    return clips["row_name"] if "row_name" in clips else clips["clip"]


def _fill_from_donateacry_names(clips: pd.DataFrame) -> pd.DataFrame:
    """Fill in what the corpus doesn't say, where the files are named as in Donate-a-Cry."""
    from_names = pd.DataFrame([donateacry.parse_name(clip) for clip in clips["clip"]], index=clips.index).fillna("")
    if clips.index.name == "row" and "label" in clips:  # a table's empty label may be meant so
        from_names = from_names.drop(columns="label", errors="ignore")
    if "subject" in clips and clips["subject"].any():  # or one infant could have an id of each kind
        from_names = from_names.drop(columns="subject", errors="ignore")
    given = clips.reindex(columns=from_names.columns, fill_value="")
    return clips.assign(**{name: np.where(given[name] == "", from_names[name], given[name]) for name in from_names})


def _tidy_columns(clips: pd.DataFrame, id_columns: pd.Index, label_option: str) -> pd.DataFrame:
    """Return the columns that identify a clip, its `row`, its four annotations and its metadata."""
    label = casefold(label_option)
    offered = clips.columns.difference(id_columns)
    if label not in offered:
        problem = unknown_name_error("label column", label_option, offered)
        raise InputError(f"{problem} Choose one with --label.{_suggest_patterns(clips)}")
    if len(clips) and not clips[label].any():
        raise InputError(
            f"None of the {count_noun(len(clips), 'clip')} has a {label}. Sort them into class folders, "
            f"or list them in a manifest with a `{label}` column.{_suggest_patterns(clips)}"
        )

    holds_json = clips[label].str.match(r"""\s*(\[\s*)?\{\s*["']""")
    if holds_json.any():
        raise InputError(
            f"The cells of `{label}` hold JSON, such as '{clips[label][holds_json].iloc[0][:60]}'. "
            "A label is one class or number, so give each row just that."
        )

    others = [name for name in offered if name not in (*_ANNOTATIONS, label) and find_role(name, label) is None]
    metadata = clips[others].fillna("").apply(_unify_spelling).add_prefix(METADATA_PREFIX)
    clips = clips.assign(label=clips[label].str.replace(_FULL_STOP, "", regex=True))
    clips = clips.reindex(columns=[*id_columns, *_ANNOTATIONS], fill_value="")
    clips = pd.concat([clips, metadata], axis=1).reset_index(names="row")
    clips[_ANNOTATIONS] = clips[_ANNOTATIONS].apply(_unify_spelling)
    clips["subject"] = unify_subjects(clips["subject"])
    return clips


def _unify_spelling(values: pd.Series, key: Callable[[str], str] = casefold) -> pd.Series:
    """Give the values that share a key, such as those that differ in case or spacing, their commonest spelling."""
    counts = Counter(map(clean_text, values))
    commonest_last = sorted(counts, key=lambda name: (counts[name], name))
    spelling = {key(name): name for name in commonest_last}
    return values.map(lambda value: "" if is_blank(value) else spelling[key(clean_text(value))])


def _list_unlabelled(clips: pd.DataFrame, label: str, has_row_numbers: bool) -> list[Skipped]:
    if has_row_numbers:
        return [Skipped(clip.clip, f"unlabelled: it has no {label} (row {clip.row})") for clip in clips.itertuples()]
    reason = "unlabelled: it is in no class folder" if label == "label" else f"unlabelled: it has no {label}"
    return [Skipped(name, reason) for name in clips["clip"]]


def _list_skipped(manifest: Manifest, pattern: str | None) -> pd.DataFrame:
    """Return the rows of `Manifest.listed` for the clips that were left out before they were annotated."""
    if not pattern:
        return manifest.listed
    rows = [(entry.clip, _first_group(entry.file, pattern), False) for entry in manifest.skipped]
    return pd.DataFrame(rows, columns=manifest.listed.columns)


def _keep_classes(clips: pd.DataFrame, classes: tuple[str, ...]) -> pd.DataFrame:
    if not classes:
        return clips
    labels = clips["label"].map(casefold)
    wanted = [re.sub(_FULL_STOP, "", name) for name in classes]
    for name in wanted:
        if casefold(name) not in set(labels):
            raise unknown_name_error("class", name, set(clips["label"]))
    return clips[labels.isin([casefold(name) for name in wanted])]


def _parse_partitions(clips: pd.DataFrame) -> pd.Series:
    for clip, name in zip(clips["clip"], clips["partition"], strict=True):
        if name and not parse_partition(name):
            raise InputError(f"{clip}: {unknown_name_error('partition', name, PARTITIONS)}")
    return clips["partition"].map(lambda name: parse_partition(name) or "development")


# Patterns for the clips' names


def suggest_label_patterns(names: pd.Series) -> str:
    """Return a line for each pattern that parts the names into a few classes, the fewest first."""
    suggestions = [found for found in _try_patterns(names) if found.values.nunique() <= _MAX_SUGGESTED_CLASSES]
    suggestions.sort(key=lambda found: (found.is_numbering, found.values.nunique()))
    return _format_suggestions("label", suggestions)


def suggest_subject_patterns(names: pd.Series, labels: pd.Series) -> str:
    """Return a line for each pattern that may hold the subject. Bare numbers come last, as they may count clips."""
    suggestions: list[_Suggestion] = []
    for found in _try_patterns(names):
        values_by_label = found.values.groupby(labels.to_numpy()[found.values.index])
        if found.values.nunique() >= 3 and values_by_label.nunique().max() > 1:
            suggestions.append(found)
    suggestions.sort(key=lambda found: (found.is_numbering, -found.values.nunique()))
    return _format_suggestions("subject", suggestions)


class _Suggestion(NamedTuple):
    """A pattern, and what it finds in each name."""

    pattern: str
    values: pd.Series

    @property
    def is_numbering(self) -> bool:
        """Whether the values are numbers, each with at most a letter in front."""
        return bool(self.values.str.fullmatch(r"[^\W\d]?\d+").all())


def _extract_from_names(names: pd.Series, pattern: str, role: str) -> list[str]:
    """Return each name's `label` or `subject`, which is the pattern's first group."""
    if nameless := int((names == "").sum()):
        raise InputError(
            f"--{role}-pattern needs names, and {count_noun(nameless, 'row')} have no names. "
            f"Give the table a `name` or a `{role}` column. openSMILE names a row with its option -instname."
        )
    values = [_first_group(name, pattern) for name in names]
    if missed := [name for name, value in zip(names, values, strict=True) if not value]:
        raise InputError(
            f"--{role}-pattern '{pattern}' finds no {role} in {count_noun(len(missed), 'name')}: {abbreviate(missed)}."
        )
    return values


def _first_group(name: str, pattern: str) -> str:
    """Search the file's name, or its whole path if the pattern has a slash. Return "" if nothing is found."""
    match = re.search(pattern, name if "/" in pattern else PurePosixPath(name).name)
    return match.groups(default="")[0] if match else ""


def _candidate_patterns() -> Iterator[str]:
    yield from (r"^([A-Za-z]+[_-]?\d+)[_ .-]", r"^([^_]+)_", r"^([^-]+)-", r"^(\d+)[^\d.]", r"([^/]+)/[^/]+$")
    yield from (r"^([A-Za-z]+)", r"_([A-Za-z]+)", r"-([A-Za-z]+)")
    for separator in "_- ":
        for fields_before in range(1, 5):
            prefix = f"[^{separator}]+{separator}" * fields_before
            yield f"^{prefix}([^{separator}.]+)"
            yield f"^{prefix}([A-Za-z]+)"
    yield from (r"([A-Za-z]+)\d*\.\w+$", r"\d([A-Z])")


def _try_patterns(names: pd.Series) -> Iterator[_Suggestion]:
    """Yield each different way in which a candidate pattern groups all of the names."""
    sample = names.reset_index(drop=True)[:: 1 + len(names) // _MAX_NAMES_TRIED]
    seen_groupings: set[bytes] = set()
    for pattern in _candidate_patterns():
        values = sample.map(partial(_first_group, pattern=pattern))
        grouping = pd.factorize(values)[0].tobytes()
        if values.all() and 2 <= values.nunique() <= len(sample) / 2 and grouping not in seen_groupings:
            seen_groupings.add(grouping)
            yield _Suggestion(pattern, values)


def _suggest_patterns(clips: pd.DataFrame) -> str:
    """Return the end of a message about missing labels, or "" if the names suggest none."""
    names = get_names(clips)
    for_labels = suggest_label_patterns(names)
    if not for_labels:
        return ""
    for_subjects = suggest_subject_patterns(names, pd.Series("", names.index))
    return f"\n  If the names hold the label, and the infant, they suggest:{for_labels}{for_subjects}"


def _format_suggestions(role: str, suggestions: list[_Suggestion]) -> str:
    return "".join(
        f"\n      --{role}-pattern '{pattern}' gives {abbreviate(sorted(set(values)))}"
        for pattern, values in suggestions[:_MAX_SUGGESTIONS]
    )
