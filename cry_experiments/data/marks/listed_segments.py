"""Reads the segments that a manifest lists: in its columns of times, or in the cells of Label Studio's export."""

import json
import re
from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, clean_text, is_blank, is_error_cell
from cry_experiments.data.manifest import Manifest, Skipped, UnreadableMarks
from cry_experiments.data.marks import TIER, Mark, Tier, name_key, parse_seconds, parse_span, with_aclew_code
from cry_experiments.data.marks.label_files import choose_tier
from cry_experiments.data.marks.tool_columns import VOCAL_MATURITY
from cry_experiments.data.tables.columns import (
    SegmentColumns,
    TimeColumn,
    find_segment_columns,
    find_time_columns,
    looks_like_time,
)
from feature_store.audio import Span, declared_seconds
from feature_store.errors import InputError

_OTHER_MEANING = "If these columns mean something else, give them names that suggest no time."
_REGIONS = re.compile(r"""\[\s*\{.*["']start["']""", re.DOTALL)


def add_listed_segments(manifest: Manifest, tier: str | None, label: str | None) -> Manifest:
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

    raven_files = [name for name in timelike if name in ("begin file", "begin path", "end file", "end path")]
    if unused := [name for name in timelike if not TimeColumn.named(name) and name not in raven_files]:
        notes.append(f"Segments come from '{times.start.name}' and '{times.end.name}', not from {_quote(unused)}.")
    manifest = _keep_one_tier(replace(manifest, notes=notes), tier)
    if VOCAL_MATURITY in manifest.clips and casefold(label or "") != VOCAL_MATURITY:
        manifest = _keep_coded_cries(manifest)
    return _add_spans(manifest, times)


def find_regions_column(clips: pd.DataFrame) -> str | None:
    """Return the column in which Label Studio's export has each recording's marks, as JSON."""
    columns = [name for name in clips if any(isinstance(cell, str) and _REGIONS.match(cell) for cell in clips[name])]
    # ChildProject's conversions of LENA's files have such cells too, beside their columns of times.
    if not columns or find_segment_columns(clips.columns):
        return None
    if len(columns) > 1:
        raise InputError(f"The manifest has marks in each of {_quote(columns)}. Put them in one column.")
    return columns[0]


def parse_regions(cell: str, row: int) -> list[Mark]:
    """Return the marks in a cell of Label Studio's export."""
    marks = []
    try:
        for region in [] if is_blank(cell) else json.loads(clean_text(cell)):
            span = parse_span(str(region["start"]), str(region["end"]))
            if span is None:
                raise ValueError(region)
            marks += [Mark(span, clean_text(text)) for text in region.get("labels") or [""]]
    except (ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"The manifest, row {row}: '{cell[:60]}' should be Label Studio's list of regions, as JSON, "
            "each with a `start`, a later `end` and its `labels`. Export it again."
        ) from error
    return marks


def find_key_columns(clips: pd.DataFrame) -> list[str]:
    """Return the columns in which the rows of one recording may differ, as those of its segments do."""
    times = _find_start_and_end(clips)
    if times is None:
        return _find_timelike_columns(clips)
    return [times.start.name, times.end.name, *clips.columns.intersection([TIER])]


def _add_spans(manifest: Manifest, times: SegmentColumns) -> Manifest:
    clips = manifest.clips
    is_duration = times.end.kind == "duration"
    _check_no_thousands(clips[[times.start.name, times.end.name]], times.start.unit, is_duration)

    spans: list[Span | None] = []
    is_readable: list[bool] = []
    skipped = list(manifest.skipped)
    # In audformat, a table of whole files may give each a start of 0 and no end.
    has_segments = any(
        parse_seconds(start) or not _is_open_ended(start, end)
        for start, end in zip(clips[times.start.name], clips[times.end.name], strict=True)
    )
    for row, name, path, start, end in clips[["clip", "path", times.start.name, times.end.name]].itertuples():
        if _is_open_ended(start, end):
            span = parse_span(start, str(declared_seconds(path))) if has_segments else None
            is_whole_file = not has_segments
        else:
            span = parse_span(start, end, times.start.unit, is_duration)
            is_whole_file = is_blank(start) and not is_error_cell(start) and (is_blank(end) or is_duration)
        spans.append(span)
        is_readable.append(span is not None or is_whole_file)
        if not is_readable[-1]:
            problem = f"The manifest, row {row}: '{start}' to '{end}' is no segment."
            advice = f"Give a start and a later end, as 75.5 or 1:15.5. {_OTHER_MEANING}"
            skipped.append(UnreadableMarks(name, f"{problem} {advice}"))

    clips = clips.assign(span=pd.Series(spans, clips.index, object))
    return replace(manifest, clips=clips.loc[is_readable], skipped=skipped)


def _is_open_ended(start: str, end: str) -> bool:
    """Return whether a segment lasts to its file's end. pandas writes that as `NaT`, or as an empty cell."""
    return casefold(end) == "nat" or (not end and "day" in casefold(start))


def _keep_coded_cries(manifest: Manifest) -> Manifest:
    """Keep the rows that ACLEW's codes call crying, unless no row has a code."""
    codes = manifest.clips[VOCAL_MATURITY]
    if all(map(is_blank, codes)):
        return manifest
    is_cry = codes.map(lambda code: with_aclew_code(Mark(Span(0, 0), code)).is_plain).astype(bool)
    others = manifest.clips[~is_cry][["clip", VOCAL_MATURITY]].itertuples()
    skipped = [Skipped(name, f"another sound: it is coded '{code}' (row {row})") for row, name, code in others]
    return replace(manifest, clips=manifest.clips[is_cry], skipped=manifest.skipped + skipped)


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


def _check_no_thousands(times: pd.DataFrame, unit: float, is_duration: bool) -> None:
    cells = times.stack()
    # A duration is a column of numbers, which has had its decimal commas made points.
    marked = times.iloc[:, 0] if is_duration else cells
    decimal_marks = {mark for mark in ".," if marked.str.contains(mark, regex=False).any()}
    if len(decimal_marks) > 1 or (unit != 1 and cells.str.contains(r"[.,]\d{3}$").any()):
        raise InputError(
            "The manifest's times may have thousands separators. Write them without, with one decimal mark."
        )


def _quote(names: list[str]) -> str:
    return abbreviate((f"'{name}'" for name in names), 12)
