"""Reads label files in plain text, with a mark on each line.

The layouts are RTTM, CHAT, a table with a header, ELAN's export without one, and Audacity's start, end and text.
"""

import csv
import re
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from cry_experiments.common.text import abbreviate, clean_text
from cry_experiments.data.marks import Mark, Tier, group_by_tier, name_key, parse_mark, parse_seconds
from cry_experiments.data.marks.headed_tables import Rows, read_headed_table
from feature_store.audio import Span
from feature_store.errors import InputError

_MAX_LINE_LENGTH = 10_000
_MIN_EXPORT_MS = 100
_TIME_CELL = re.compile(r"[.,]?\d[\d.,:]*(e[-+]?\d+)? ?s?", re.IGNORECASE)
_IGNORED_LINE = re.compile(r'\\|"?#(file:| )')
"""A line that starts with a backslash holds the frequencies of the label above it. ELAN may begin with #file."""
_RTTM_FIELDS = 8
_OTHER_RTTM_TYPES = {
    *("segment", "noscore", "no_rt_metadata", "lexeme", "non-lex", "non-speech"),
    *("filler", "edit", "ip", "su", "cb", "a/p", "spkr-info"),
}
_CHAT_UTTERANCE = re.compile(r"^\*(\w+):(.*(?:\n[\t ].*)*)", re.MULTILINE)
_CHAT_BULLET = re.compile(r"[\x15•](\d+)_(\d+)[\x15•]")


@lru_cache(maxsize=4)  # one file may mark all recordings
def parse_text_tiers(path: Path, text: str, needs_header: bool) -> list[Tier] | None:
    """Return the tiers in a text file, or None if it holds something else, such as notes.

    With `needs_header`, no column is known by its position.
    """
    if path.suffix.lower() == ".cha":
        return _read_chat("\n".join(text.splitlines()))
    lines = {number: line[:_MAX_LINE_LENGTH] for number, line in enumerate(text.splitlines(), 1)}
    lines = {number: line for number, line in lines.items() if line.strip(' \t;,"') and not _IGNORED_LINE.match(line)}
    rows_by_separator = {separator: _split_lines(lines, separator) for separator in "\t;, "}

    for rows in rows_by_separator.values():
        if any(map(_is_rttm_line, rows.values())):
            return _read_rttm(path, rows)
    for separator in "\t;,":
        tiers = read_headed_table(path, rows_by_separator[separator])
        if tiers is not None:
            return tiers or None
    if needs_header:
        return None

    for separator in "\t;,":
        tiers = _read_elan_export(path, rows_by_separator[separator])
        if tiers is not None:
            return tiers

    best_separator = max(rows_by_separator, key=lambda separator: len(_timed_rows(rows_by_separator[separator])))
    tiers = _read_audacity_labels(path, rows_by_separator[best_separator], best_separator)
    if tiers is None:
        _check_holds_no_times(path, rows_by_separator["\t"])
    return tiers


def _split_lines(lines: dict[int, str], separator: str) -> Rows:
    rows: Rows = {}
    for number, line in lines.items():
        cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True))
        rows[number] = [clean_text(cell) for cell in cells]
    return rows


def _cell(row: list[str], index: int) -> str:
    return row[index] if index < len(row) else ""


def _is_time(cell: str) -> bool:
    return bool(_TIME_CELL.fullmatch(cell))


def _unknown_layout_error(path: Path, line: int, row: list[str]) -> InputError:
    return InputError(
        f"{path}, line {line}: the columns '{abbreviate(row, 8)}' are of no known layout. "
        "Give the file a header that calls them `start` and `end`, in seconds, and `label` or the tiers' names."
    )


def _check_no_header(path: Path, rows: Rows, first_line: int, width: int = 2) -> None:
    """Refuse to know columns by their position where a header, of `width` names or more, says something else."""
    above = [line for line in rows if line < first_line]
    if above and sum(map(bool, rows[above[-1]])) >= width:
        raise _unknown_layout_error(path, above[-1], rows[above[-1]])


def _check_holds_no_times(path: Path, rows: Rows) -> None:
    timed = [row for row in rows.values() if sum(_is_time(cell) and not cell.isdecimal() for cell in row) > 1]
    if 2 * len(timed) >= len(rows):
        raise _unknown_layout_error(path, *next(iter(rows.items())))


# RTTM and CHAT


def _is_rttm_line(row: list[str]) -> bool:
    return len(row) >= _RTTM_FIELDS and row[0].upper() == "SPEAKER" and _is_time(row[3])


def _read_rttm(path: Path, rows: Rows) -> list[Tier]:
    """Return a tier for each speaker. A line has a type, file, channel, start, duration, two blanks and a speaker."""
    marks: list[tuple[str, Mark]] = []
    for line, row in rows.items():
        kind = name_key(row[0]).partition(" ")[0]
        if kind == "speaker":
            if len(row) < _RTTM_FIELDS:
                raise InputError(f"{path}, line {line} is cut short. A line of RTTM has the speaker in its 8th field.")
            mark = parse_mark(path, line, row[3], row[4], "", is_duration=True)
            marks.append((row[7], mark._replace(recording=row[1])))
        elif kind not in _OTHER_RTTM_TYPES and not kind.startswith(";") and _is_time(_cell(row, 3)):
            raise InputError(
                f"{path}, line {line}: '{row[0]}' is no type of RTTM. A speaker's line begins with SPEAKER."
            )
    return group_by_tier(marks)


def _read_chat(text: str) -> list[Tier] | None:
    """Return a tier for each speaker, or None if the transcript is not linked to its recording."""
    marks: list[tuple[str, Mark]] = []
    with_unlinked_cries = set()
    for speaker, utterance in _CHAT_UTTERANCE.findall(text):
        bullets = _CHAT_BULLET.findall(utterance)
        mark = Mark(Span(0, 0), clean_text(_CHAT_BULLET.sub("", utterance)))
        is_cry = mark.is_coded and mark.is_plain  # in a transcript, `cry` is a word that was said
        if bullets:
            span = Span(int(bullets[0][0]) / 1000, int(bullets[-1][1]) / 1000)
            marks.append((speaker, mark._replace(span=span, is_cry=is_cry)))
        elif is_cry:
            with_unlinked_cries.add(speaker)

    problem = "has cries without times. Link them in CLAN"
    tiers = [tier for tier in group_by_tier(marks) if tier.name not in with_unlinked_cries]
    return tiers + [Tier(speaker, [], problem) for speaker in sorted(with_unlinked_cries)] if marks else None


# Audacity's layout


def _read_audacity_labels(path: Path, rows: Rows, separator: str) -> list[Tier] | None:
    # A note may begin with two numbers too, but then has neither a table's separator nor decimals.
    times = "".join(row[0] + row[1] for row in _timed_rows(rows))
    is_label_file = bool(times) if separator in "\t;" else bool(re.search(r"[.,]\d", times))
    if rows and not is_label_file:
        return None

    marks: list[Mark] = []
    for line, row in rows.items():
        if marks or _count_leading_times(row):  # otherwise it is a title or a header
            if not marks:
                _check_no_header(path, rows, line, width=max(len(row), 2) if separator == " " else 2)
            texts = [cell for cell in row[2:] if cell]
            if len(texts) > 1 and (separator == "\t" or _is_time(texts[0])):
                raise _unknown_layout_error(path, line, row)
            marks.append(parse_mark(path, line, _cell(row, 0), _cell(row, 1), " ".join(texts)))
    return [Tier("", marks)]


def _timed_rows(rows: Rows) -> list[list[str]]:
    return [row for row in rows.values() if _count_leading_times(row) == 2]


def _count_leading_times(row: list[str]) -> int:
    return sum(parse_seconds(cell) is not None for cell in row[:2])


# ELAN's export without a header


class _ExportLayout(NamedTuple):
    """The index of each cell in a line of ELAN's export, and the unit of its times in seconds."""

    start: int
    end: int
    text: int
    unit: float


def _read_elan_export(path: Path, rows: Rows) -> list[Tier] | None:
    """Read lines of tier, participant, start, end, duration and text.

    The tier, the participant and the duration may be left out, and each time may stand there in several formats.
    """
    timed = {line: row for line, row in rows.items() if sum(map(_is_time, row)) > 1}
    layout = _find_export_layout(list(timed.values()))
    if layout is None:
        return None

    first_line = min(timed)
    _check_no_header(path, rows, first_line)
    marks: list[tuple[str, Mark]] = []
    for line, row in rows.items():
        if line >= first_line:
            if any(cell and not cell.lower().endswith(".eaf") for cell in row[layout.text + 1 :]):
                raise _unknown_layout_error(path, line, row)
            tier_name = row[0] if layout.start > 0 else ""
            start, end, text = (_cell(row, index) for index in (layout.start, layout.end, layout.text))
            marks.append((tier_name, parse_mark(path, line, start, end, text, layout.unit)))
    return group_by_tier(marks)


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
