"""Label files in plain text, with a mark on each line: Audacity's labels, and ELAN's text export."""

import csv
import re
from pathlib import Path

from cry_experiments.common.text import clean_text, read_text
from cry_experiments.data.marks.mark import Mark, Tier, typed_as
from cry_experiments.data.tables.columns import TimeColumn, bare, role_of, segment_times
from cry_experiments.data.times import seconds, span_of
from feature_store.errors import InputError

_Lines = dict[int, list[str]]
"""The cells of each line, by its number."""

_LONGEST_LINE = 10_000
_LOOKS_LIKE_A_TIME = re.compile(r"[.,]?\d[\d.,:]*(e[-+]?\d+)? ?s?", re.IGNORECASE)
_TEXT_COLUMNS = ("annotation", "text", "labels")
_SHORTEST_EXPORT_MS = 100


def read_mark_table(path: Path) -> list[Tier] | None:
    """Returns None for a text file that holds something else, such as notes."""
    # A line that starts with a backslash holds the frequencies of the label above it. ELAN may begin with #file.
    lines = enumerate((line[:_LONGEST_LINE] for line in read_text(path).splitlines()), 1)
    filled = {number: line for number, line in lines if line.strip(' \t;,"') and not re.match(r'\\|"?#(file:| )', line)}
    readings = {mark: {number: _cells(line, mark) for number, line in filled.items()} for mark in "\t;, "}
    for separator in "\t;,":
        if (tiers := _with_header(path, readings[separator]) or _exported(path, readings[separator])) is not None:
            return tiers
    separator, rows = max(readings.items(), key=lambda reading: sum(_times(row) == 2 for row in reading[1].values()))
    times = "".join(row[0] + row[1] for row in rows.values() if _times(row) == 2)
    # A note may begin with two numbers too, but then has neither a table's separator nor decimals.
    if rows and not re.search("." if separator in "\t;" else r"[.,]\d", times):
        return None
    marks = list[Mark]()
    for number, row in rows.items():
        if marks or _times(row):  # otherwise it is a title or a header
            marks.append(_mark(path, number, _at(row, 0), _at(row, 1), " ".join(row[2:])))
    return [Tier("", marks)]


def _cells(line: str, separator: str) -> list[str]:
    return [clean_text(cell) for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True))]


def _at(row: list[str], place: int) -> str:
    return row[place] if place < len(row) else ""


def _times(row: list[str]) -> int:
    """How many of the first two cells are times."""
    return sum(seconds(cell) is not None for cell in row[:2])


def _mark(path: Path, line: int, start: str, end: str, text: str, unit: float = 1, is_duration: bool = False) -> Mark:
    if span := span_of(start, end, unit, is_duration):
        return Mark(span, clean_text(text))
    raise InputError(
        f"{path}, line {line}: '{start}' to '{end}' is no segment. "
        "A label is a start, a later end and a text, parted by tabs, with times such as 75.5 or 1:15.5."
    )


def _by_tier(marks: list[tuple[str, Mark]]) -> list[Tier]:
    tiers = dict[str, Tier]()
    for name, mark in marks:
        tiers.setdefault(typed_as(name), Tier(name, [])).marks.append(mark)
    return list(tiers.values())


def _with_header(path: Path, rows: _Lines) -> list[Tier] | None:
    """Reads a table whose header names the times. Its tiers are named in a `Tier` column, or have a column each."""
    first = next((number for number in list(rows)[:30] if segment_times(rows[number])), None)
    if first is None or not (times := segment_times(header := rows[first])):
        return None
    body = {
        number: dict(zip(header, [*row, *[""] * len(header)], strict=False))
        for number, row in rows.items()
        if number > first and row != header
    }
    if body and not any(_LOOKS_LIKE_A_TIME.fullmatch(row[times[0].name]) for row in body.values()):
        return None
    others = [name for name in header if name and not TimeColumn.named(name) and role_of(name, "") != "file"]
    tier = next((name for name in others if bare(name) in ("tier", "tiername")), None)
    texts = [name for name in others if role_of(name, "") == "label" or bare(name) in _TEXT_COLUMNS]

    def mark(number: int, column: str | None) -> Mark:
        row, (start, end) = body[number], times
        text = row[column] if column else ""
        return _mark(path, number, row[start.name], row[end.name], text, start.unit, end.kind == "duration")

    if tier:
        text = next(iter(texts or [name for name in reversed(others) if name != tier]), None)
        return _by_tier([(row[tier], mark(number, text)) for number, row in body.items()]) or [Tier("", [])]
    if len(others) < 2 or texts[:1] == others[:1]:
        name = others[0] if others and not texts else ""
        return [Tier(name, [mark(number, next(iter(others), None)) for number in body])]
    blank = next((number for number, row in body.items() if not any(row[name] for name in others)), None)
    problem = f"may or may not hold line {blank}, which has no text. Write one under its tier" if blank else ""
    return [Tier(name, [mark(number, name) for number in body if body[number][name]], problem) for name in others]


def _exported(path: Path, rows: _Lines) -> list[Tier] | None:
    """Reads ELAN's export without a header: tier, participant, start, end, duration and text.

    The tier, the participant and the duration may be left out, and each time may stand there in several formats.
    """
    timed = {number: row for number, row in rows.items() if sum(map(_is_time, row)) > 1}
    width = max(map(len, timed.values()), default=0)
    columns = [[_at(row, place) for row in timed.values()] for place in range(width)]
    is_time = [2 * sum(map(_is_time, column)) > len(column) for column in columns] + [False]
    first = next((place for place in range(min(3, width)) if is_time[place] and is_time[place + 1]), None)
    if first is None or width < 4:
        return None
    times = columns[first : is_time.index(False, first)]
    if first == 1 and _numbers_participants(columns[0], times):
        first, times = 2, times[1:]
    formats = next((count for count in range(1, len(times) // 2) if not _same(times[0], times[count])), len(times) // 2)
    starts, ends = times[0], times[formats]
    unit = 0.001 if all(map(str.isdecimal, starts + ends)) else 1
    has_duration = len(times) >= 3 * formats and width > first + 3 * formats - bool(first)
    has_duration = has_duration and _same(_durations(starts, ends), times[2 * formats])
    if not (first or has_duration or formats > 1) or (unit != 1 and max(map(int, ends)) < _SHORTEST_EXPORT_MS):
        return None
    text, top = first + (2 + has_duration) * formats, min(timed)
    marks = [
        (row[0] if first else "", _mark(path, line, _at(row, first), _at(row, first + formats), _at(row, text), unit))
        for line, row in rows.items()
        if line >= top
    ]
    return _by_tier(marks)


def _numbers_participants(tiers: list[str], times: list[list[str]]) -> bool:
    """Whether the first of these columns has one whole number for each tier, and is no start to those after it."""
    first, second, *rest = times
    if not rest or not all(map(str.isdecimal, first)) or len(set(zip(tiers, first, strict=True))) > len(set(tiers)):
        return False
    return not (_same(first, second) or _same(_durations(first, second), rest[0]))


def _durations(starts: list[str], ends: list[str]) -> list[str]:
    return [f"{abs((seconds(end) or 0) - (seconds(start) or 0)):.3f}" for start, end in zip(starts, ends, strict=True)]


def _is_time(cell: str) -> bool:
    return bool(_LOOKS_LIKE_A_TIME.fullmatch(cell))


def _same(column: list[str], other: list[str]) -> bool:
    """Whether two columns give the same times, each in seconds or milliseconds. A count of frames can't be compared."""
    pairs = [(seconds(one), seconds(another)) for one, another in zip(column, other, strict=True)]
    known = [(one, another) for one, another in pairs if one is not None and another is not None]
    return any(
        all(abs(one * unit - another * other_unit) < 0.0015 for one, another in known)
        for unit, other_unit in ((1, 1), (1, 0.001), (0.001, 1))
    )
