"""Reads label files in plain text, with a mark on each line.

There are three layouts: a table with a header, ELAN's export without one, and Audacity's start, end and text.
"""

import csv
import re
from pathlib import Path
from typing import NamedTuple

from cry_experiments.common.text import clean_text, read_text
from cry_experiments.data.marks import Mark, Tier, name_key, parse_seconds, parse_span
from cry_experiments.data.tables.columns import TimeColumn, bare_name, find_role, find_segment_columns
from feature_store.errors import InputError

_Rows = dict[int, list[str]]
"""The cells of each line, by the line's number."""

_MAX_LINE_LENGTH = 10_000
_HEADER_SEARCH_LINES = 30
_MIN_EXPORT_MS = 100
_TIME_CELL = re.compile(r"[.,]?\d[\d.,:]*(e[-+]?\d+)? ?s?", re.IGNORECASE)
_IGNORED_LINE = re.compile(r'\\|"?#(file:| )')
"""A line that starts with a backslash holds the frequencies of the label above it. ELAN may begin with #file."""
_TEXT_COLUMNS = ("annotation", "text", "labels")


def read_text_tiers(path: Path) -> list[Tier] | None:
    """Return the tiers in a text file, or None if it holds something else, such as notes."""
    lines = {number: line[:_MAX_LINE_LENGTH] for number, line in enumerate(read_text(path).splitlines(), 1)}
    lines = {number: line for number, line in lines.items() if line.strip(' \t;,"') and not _IGNORED_LINE.match(line)}
    rows_by_separator = {separator: _split_lines(lines, separator) for separator in "\t;, "}

    for separator in "\t;,":
        rows = rows_by_separator[separator]
        tiers = _read_with_header(path, rows) or _read_elan_export(path, rows)
        if tiers is not None:
            return tiers

    best_separator = max(rows_by_separator, key=lambda separator: len(_timed_rows(rows_by_separator[separator])))
    return _read_audacity_labels(path, rows_by_separator[best_separator], best_separator)


def _split_lines(lines: dict[int, str], separator: str) -> _Rows:
    rows: _Rows = {}
    for number, line in lines.items():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        rows[number] = [clean_text(cell) for cell in cells]
    return rows


def _cell(row: list[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def _is_time(cell: str) -> bool:
    return bool(_TIME_CELL.fullmatch(cell))


def _make_mark(
    path: Path, line: int, start: str, end: str, text: str, unit: float = 1, is_duration: bool = False
) -> Mark:
    span = parse_span(start, end, unit, is_duration)
    if span is None:
        raise InputError(
            f"{path}, line {line}: '{start}' to '{end}' is no segment. "
            "A label is a start, a later end and a text, parted by tabs, with times such as 75.5 or 1:15.5."
        )
    return Mark(span, clean_text(text))


def _group_by_tier(marks: list[tuple[str, Mark]]) -> list[Tier]:
    tiers: dict[str, Tier] = {}
    for name, mark in marks:
        tiers.setdefault(name_key(name), Tier(name, [])).marks.append(mark)
    return list(tiers.values())


# Audacity's layout


def _read_audacity_labels(path: Path, rows: _Rows, separator: str) -> list[Tier] | None:
    # A note may begin with two numbers too, but then has neither a table's separator nor decimals.
    times = "".join(row[0] + row[1] for row in _timed_rows(rows))
    is_label_file = bool(times) if separator in "\t;" else bool(re.search(r"[.,]\d", times))
    if rows and not is_label_file:
        return None

    marks: list[Mark] = []
    for line, row in rows.items():
        if marks or _count_leading_times(row):  # otherwise it is a title or a header
            marks.append(_make_mark(path, line, _cell(row, 0), _cell(row, 1), " ".join(row[2:])))
    return [Tier("", marks)]


def _timed_rows(rows: _Rows) -> list[list[str]]:
    return [row for row in rows.values() if _count_leading_times(row) == 2]


def _count_leading_times(row: list[str]) -> int:
    return sum(parse_seconds(cell) is not None for cell in row[:2])


# A table with a header


def _read_with_header(path: Path, rows: _Rows) -> list[Tier] | None:
    """Read a table whose header names the times. Its tiers are named in a `Tier` column, or have a column each."""
    for header_line in list(rows)[:_HEADER_SEARCH_LINES]:
        if times := find_segment_columns(rows[header_line]):
            break
    else:
        return None
    header = rows[header_line]
    start, end = times
    body = {
        line: {name: _cell(row, index) for index, name in enumerate(header)}
        for line, row in rows.items()
        if line > header_line and row != header
    }
    if body and not any(_is_time(row[start.name]) for row in body.values()):
        return None

    def read_mark(line: int, text_column: str | None) -> Mark:
        row = body[line]
        text = row[text_column] if text_column else ""
        return _make_mark(path, line, row[start.name], row[end.name], text, start.unit, end.kind == "duration")

    columns = [name for name in header if name and not TimeColumn.named(name) and find_role(name, "") != "file"]
    tier_columns = [name for name in columns if bare_name(name) in ("tier", "tiername")]
    text_columns = [name for name in columns if find_role(name, "") == "label" or bare_name(name) in _TEXT_COLUMNS]

    if tier_columns:
        candidates = text_columns or [name for name in reversed(columns) if name != tier_columns[0]]
        text_column = candidates[0] if candidates else None
        marks = [(row[tier_columns[0]], read_mark(line, text_column)) for line, row in body.items()]
        return _group_by_tier(marks) or [Tier("", [])]

    has_one_tier = len(columns) < 2 or columns[0] in text_columns
    if has_one_tier:
        text_column = columns[0] if columns else None
        tier_name = text_column if text_column and not text_columns else ""
        return [Tier(tier_name, [read_mark(line, text_column) for line in body])]

    problem = ""
    if blank_lines := [line for line, row in body.items() if not any(row[name] for name in columns)]:
        problem = f"may or may not hold line {blank_lines[0]}, which has no text. Write one under its tier"
    return [Tier(name, [read_mark(line, name) for line in body if body[line][name]], problem) for name in columns]


# ELAN's export without a header


class _ExportLayout(NamedTuple):
    """The index of each cell in a line of ELAN's export, and the unit of its times in seconds."""

    start: int
    end: int
    text: int
    unit: float


def _read_elan_export(path: Path, rows: _Rows) -> list[Tier] | None:
    """Read lines of tier, participant, start, end, duration and text.

    The tier, the participant and the duration may be left out, and each time may stand there in several formats.
    """
    timed = {line: row for line, row in rows.items() if sum(map(_is_time, row)) > 1}
    layout = _find_export_layout(list(timed.values()))
    if layout is None:
        return None

    first_line = min(timed)
    marks: list[tuple[str, Mark]] = []
    for line, row in rows.items():
        if line >= first_line:
            tier_name = row[0] if layout.start > 0 else ""
            start, end, text = (_cell(row, index) for index in (layout.start, layout.end, layout.text))
            marks.append((tier_name, _make_mark(path, line, start, end, text, layout.unit)))
    return _group_by_tier(marks)


def _find_export_layout(rows: list[list[str]]) -> _ExportLayout | None:
    width = max(map(len, rows), default=0)
    if width < 4:
        return None
    columns = [[_cell(row, index) for row in rows] for index in range(width)]
    holds_times = [2 * sum(map(_is_time, column)) > len(column) for column in columns] + [False]
    first = next((index for index in range(3) if holds_times[index] and holds_times[index + 1]), None)
    if first is None:
        return None

    times = columns[first : holds_times.index(False, first)]
    if first == 1 and _is_participant_number(columns[0], times):
        first = 2
        times = times[1:]
    has_tier = first > 0
    formats = _count_time_formats(times)
    starts = times[0]
    ends = times[formats]

    min_width_with_duration = first + 3 * formats + (0 if has_tier else 1)
    has_duration = (
        len(times) >= 3 * formats
        and width >= min_width_with_duration
        and _are_same_times(_durations(starts, ends), times[2 * formats])
    )
    if not (has_tier or has_duration or formats > 1):
        return None
    is_in_ms = all(map(str.isdecimal, starts + ends))
    if is_in_ms and max(map(int, ends)) < _MIN_EXPORT_MS:
        return None

    time_cells = (3 if has_duration else 2) * formats
    return _ExportLayout(first, first + formats, first + time_cells, 0.001 if is_in_ms else 1)


def _count_time_formats(times: list[list[str]]) -> int:
    """Return how many of the columns give the start. At most half of them do."""
    for count in range(1, len(times) // 2):
        if not _are_same_times(times[0], times[count]):
            return count
    return len(times) // 2


def _is_participant_number(tiers: list[str], times: list[list[str]]) -> bool:
    """Return whether the first of these columns has one whole number for each tier, and is no start to the others."""
    first, second, *rest = times
    if not rest or not all(map(str.isdecimal, first)):
        return False
    if len(set(zip(tiers, first, strict=True))) > len(set(tiers)):
        return False
    return not (_are_same_times(first, second) or _are_same_times(_durations(first, second), rest[0]))


def _durations(starts: list[str], ends: list[str]) -> list[str]:
    return [
        f"{abs((parse_seconds(end) or 0) - (parse_seconds(start) or 0)):.3f}"
        for start, end in zip(starts, ends, strict=True)
    ]


def _are_same_times(left: list[str], right: list[str]) -> bool:
    """Return whether two columns give the same times, each in seconds or milliseconds.

    A cell that counts frames can't be compared, and is passed over.
    """
    pairs = zip(map(parse_seconds, left), map(parse_seconds, right), strict=True)
    known = [(one, other) for one, other in pairs if one is not None and other is not None]
    for left_unit, right_unit in ((1, 1), (1, 0.001), (0.001, 1)):
        if all(abs(one * left_unit - other * right_unit) < 0.0015 for one, other in known):
            return True
    return False
