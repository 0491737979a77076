"""Reads the segments that a manifest lists in its columns of times."""

from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import abbreviate, is_blank
from cry_experiments.data.manifest import Manifest, Skipped, UnreadableMarks
from cry_experiments.data.marks import Mark, Tier, name_key, parse_span
from cry_experiments.data.marks.label_files import choose_tier
from cry_experiments.data.tables.columns import (
    SegmentColumns,
    TimeColumn,
    find_segment_columns,
    find_time_columns,
    looks_like_time,
)
from feature_store.audio import Span
from feature_store.errors import InputError

TIER = "tier"
_OTHER_MEANING = "If these columns mean something else, add --segment none."


def add_listed_segments(manifest: Manifest, tier: str | None) -> Manifest:
    """Add the column `span`, with None for a whole file. Each column that looks like times is used or noted."""
    timelike = _find_timelike_columns(manifest.clips)
    times = _find_start_and_end(manifest.clips)
    notes = list(manifest.notes)

    if times is None:
        _check_not_segments(manifest.clips, timelike)
        durations = [column.name for column in find_time_columns(timelike) if column.kind == "duration"]
        if unused := [name for name in timelike if name not in durations]:
            notes.append(f"Not used as segments, which need `start` and `end`: the manifest's {_quote(unused)}.")
        return replace(manifest, clips=manifest.clips.assign(span=None), notes=notes)

    if unused := [name for name in timelike if not TimeColumn.named(name)]:
        notes.append(f"Segments come from '{times.start.name}' and '{times.end.name}', not from {_quote(unused)}.")
    return _add_spans(_keep_one_tier(replace(manifest, notes=notes), tier), times)


def find_key_columns(clips: pd.DataFrame) -> list[str]:
    """Return the columns in which the rows of one recording may differ, as those of its segments do."""
    times = _find_start_and_end(clips)
    if times is None:
        return _find_timelike_columns(clips)
    return [times.start.name, times.end.name, *clips.columns.intersection([TIER])]


def _add_spans(manifest: Manifest, times: SegmentColumns) -> Manifest:
    clips = manifest.clips
    _check_no_thousands(clips[[times.start.name, times.end.name]], times.start.unit)
    is_duration = times.end.kind == "duration"

    spans: list[Span | None] = []
    is_readable: list[bool] = []
    skipped = list(manifest.skipped)
    for row, name, start, end in clips[["clip", times.start.name, times.end.name]].itertuples():
        span = parse_span(start, end, times.start.unit, is_duration)
        is_whole_file = is_blank(start) and (is_blank(end) or is_duration)
        spans.append(span)
        is_readable.append(span is not None or is_whole_file)
        if not is_readable[-1]:
            problem = f"The manifest, row {row}: '{start}' to '{end}' is no segment."
            advice = f"Give a start and a later end, as 75.5 or 1:15.5. {_OTHER_MEANING}"
            skipped.append(UnreadableMarks(name, f"{problem} {advice}"))

    clips = clips.assign(span=pd.Series(spans, clips.index, object))
    return replace(manifest, clips=clips.loc[is_readable], skipped=skipped)


def _keep_one_tier(manifest: Manifest, asked: str | None) -> Manifest:
    """Keep the rows on the infant's tier. ELAN exports several recordings as one table, with each row's tier."""
    clips = manifest.clips
    if TIER not in clips or (clips[TIER].nunique() < 2 and not asked):
        return manifest

    keys = clips[TIER].map(name_key)
    any_mark = Mark(Span(0, 0), "")  # each of these tiers has a row, so none may count as empty
    tiers = [Tier(name, [any_mark]) for name in clips[TIER][~keys.duplicated()]]
    chosen_tier = choose_tier("The manifest", tiers, asked)
    is_chosen = keys == (None if chosen_tier is None else name_key(chosen_tier))

    others = clips[~is_chosen][["clip", TIER]].itertuples()
    skipped = [Skipped(name, f"another tier: it is on '{tier}' (row {row})") for row, name, tier in others]
    return replace(manifest, clips=clips[is_chosen], skipped=manifest.skipped + skipped)


def _find_timelike_columns(clips: pd.DataFrame) -> list[str]:
    return [name for name in clips if looks_like_time(name) and clips[name].str.contains(r"\d").any()]


def _find_start_and_end(clips: pd.DataFrame) -> SegmentColumns | None:
    times = find_segment_columns(clips.columns)
    if times is None or times.end.kind == "end":
        return times
    # Beside a duration, a date or a time of day tells when a recording was made.
    starts = [cell for cell in clips[times.start.name] if not is_blank(cell)]
    return times if all(map(_is_time_in_recording, starts)) else None


def _is_time_in_recording(cell: str) -> bool:
    is_time_of_day = ":" in cell and cell.replace(":", "").isdecimal()
    return parse_span(cell, cell) is not None and not is_time_of_day


def _check_not_segments(clips: pd.DataFrame, timelike: list[str]) -> None:
    """Refuse times that seem meant as segments.

    One such column tells when a recording was made, unless a recording's rows differ in it.
    """
    kinds = {column.kind for column in find_time_columns(timelike)}
    rows_differ = len(clips.drop_duplicates(["clip", *timelike])) > clips["clip"].nunique()
    if rows_differ or kinds >= {"start", "end"}:
        raise InputError(
            f"The manifest has {_quote(timelike)}. Segments need one `start` and one `end`, in seconds. "
            f"{_OTHER_MEANING}"
        )


def _check_no_thousands(times: pd.DataFrame, unit: float) -> None:
    cells = times.stack()
    decimal_marks = {mark for mark in ".," if cells.str.contains(mark, regex=False).any()}
    if len(decimal_marks) > 1 or (unit != 1 and cells.str.contains(r"[.,]\d{3}$").any()):
        raise InputError(
            "The manifest's times may have thousands separators. Write them without, with one decimal mark."
        )


def _quote(names: list[str]) -> str:
    return abbreviate((f"'{name}'" for name in names), 12)
