"""Reads a label file whose header names the times: a table of Raven, Praat, ELAN or ChildProject, or a user's own."""

import re
from pathlib import Path

import pandas as pd

from cry_experiments.common.text import casefold, is_blank
from cry_experiments.data.marks import PRAAT_SILENCE, TIER, Mark, Tier, group_by_tier, parse_mark, with_aclew_code
from cry_experiments.data.marks.tool_columns import is_elan_header, standardise_columns, translate_elan_header
from cry_experiments.data.tables.columns import TimeColumn, bare_name, find_role, find_segment_columns, is_bookkeeping

Rows = dict[int, list[str]]
"""The cells of each line, by the line's number."""

_HEADER_SEARCH_LINES = 30
_TIER_COLUMNS = (TIER, "speaker")
_TEXT_COLUMNS = ("annotation", "text", "labels", "vcmtype", "transcription")
_RECORDING_COLUMNS = ("beginfile", "beginpath", "recordingfilename")
_RAVEN_MEASUREMENT = re.compile(r"selection|view|channel|(begin|end) .*|.*\(.+\)")
_DECIMAL = re.compile(r"-?\d*[.,]\d+(e[-+]?\d+)?", re.IGNORECASE)


def read_headed_table(path: Path, rows: Rows) -> list[Tier] | None:
    """Return the table's tiers, which are named in a column or have a column each.

    Return None if no header names the times, and no tier at all if the table holds measurements instead of marks.
    """
    table = _find_table(path, rows)
    times = None if table is None else find_segment_columns(table.columns)
    if table is None or times is None:
        return None
    start, end = times
    if len(table) and not table[start.name].str.contains(r"\d").any():
        return None

    names = {bare_name(name): name for name in table}
    recording_columns = [names[name] for name in _RECORDING_COLUMNS if name in names]
    recording_columns += [name for name in table if find_role(name, "") == "file"]
    columns = [name for name in table if name and not TimeColumn.named(name) and name not in recording_columns]
    tier_column = next((names[name] for name in _TIER_COLUMNS if name in names), None)
    text_columns = [name for name in columns if find_role(name, "") == "label"]
    text_columns += [names[name] for name in _TEXT_COLUMNS if name in names]

    is_elan = is_elan_header(list(table.columns))
    is_raven = "begintimes" in names
    if not is_elan:
        measures = [name for name in columns if name not in text_columns and _is_measure(table[name], is_raven)]
        columns = [name for name in columns if name not in measures and (name in text_columns or not _counts(name))]
        if len(measures) > 1 and not columns and not is_raven:
            return []
    if "startms" in names and not text_columns and tier_column:  # ChildProject's other columns are no texts
        columns = [tier_column]

    body = table.to_dict("index")

    def read_mark(line: int, text_column: str | None) -> Mark:
        row = body[line]
        text = row[text_column] if text_column else ""
        mark = parse_mark(path, line, row[start.name], row[end.name], text, start.unit, end.kind == "duration")
        if text_column and bare_name(text_column) == "vcmtype":
            mark = with_aclew_code(mark)
        return mark._replace(recording=row[recording_columns[0]]) if recording_columns else mark

    text_columns = [name for name in text_columns if not all(map(is_blank, table[name]))] or text_columns
    if tier_column and not (is_elan and bare_name(tier_column) == "speaker"):
        candidates = text_columns or [name for name in reversed(columns) if name != tier_column]
        text_column = candidates[0] if candidates else None
        tiers = group_by_tier([(row[tier_column], read_mark(line, text_column)) for line, row in body.items()])
    elif len(columns) < 2 or columns[0] in text_columns:
        text_column = columns[0] if columns else None
        tier_name = text_column if text_column and not text_columns and not is_raven else ""
        tiers = [Tier(tier_name, [read_mark(line, text_column) for line in body])]
    else:
        problem = ""
        if blank_lines := [line for line, row in body.items() if not any(row[name] for name in columns)]:
            problem = f"may or may not hold line {blank_lines[0]}, which has no text. Write one under its tier"
        tiers = []
        for name in columns:
            if is_raven or (name in text_columns and not is_elan):  # it describes every line, if only with a blank
                tiers.append(Tier(name, [read_mark(line, name) for line in body]))
            else:
                tiers.append(Tier(name, [read_mark(line, name) for line in body if body[line][name]], problem))

    if "tmin" in names or "xmin" in names:
        tiers = [_without_silence(tier) for tier in tiers]
    return tiers or [Tier("", [])]


def _find_table(path: Path, rows: Rows) -> pd.DataFrame | None:
    """Return the lines below the first one that names a start and an end, indexed by their numbers."""
    for header_line in list(rows)[:_HEADER_SEARCH_LINES]:
        header = rows[header_line]
        if find_segment_columns(translate_elan_header(header)):
            body = {line: row for line, row in rows.items() if line > header_line and row != header}
            cells = [dict(zip(header, row, strict=False)) for row in body.values()]
            table = pd.DataFrame(cells, list(body), list(dict.fromkeys(header)), "str").fillna("")
            return standardise_columns(table, str(path))
    return None


def _is_measure(column: pd.Series, is_raven: bool) -> bool:
    """Return whether a column holds what a program has measured, such as a frequency or a confidence."""
    if is_raven and _RAVEN_MEASUREMENT.fullmatch(casefold(column.name)):
        return True
    return any(map(_DECIMAL.fullmatch, column))


def _counts(name: str) -> bool:
    """Return whether a column's name says that it numbers the lines. That of a tier may be `infant`, or `baby 2`."""
    words = casefold(name).split()
    return words == ["line"] or (is_bookkeeping(name) and not any(find_role(word, "") for word in words))


def _without_silence(tier: Tier) -> Tier:
    return tier._replace(marks=[mark for mark in tier.marks if not mark.text or mark.text.lower() not in PRAAT_SILENCE])
