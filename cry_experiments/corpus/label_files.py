"""Audacity label files and Praat TextGrids, which lie beside their audio under its name."""

import csv
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from cry_experiments.corpus.times import seconds, span_of
from cry_experiments.text import folded, read_text, some, tidy
from feature_store.audio import Span
from feature_store.errors import InputError

SUFFIXES = (".txt", ".textgrid")
CRY = "cry"
COLUMN = "label_file"
"""Of a manifest, for label files that lie elsewhere."""

_ONLY_MARKS_A_CRY = re.compile(r"(cry|cries|crying|sound|sounding|label)?[ _#-]*\d*")
_LONGEST_LINE = 10_000
_CRY_TIERS, _LABEL_TIERS = ("cry", "cries"), ("label", "labels", "class", "reason")
# Praat reads only quoted texts and free-standing numbers, which makes its long and short formats the same.
_PRAAT_TOKEN = re.compile(r'"(?:[^"]|"")*"|(?<!\S)-?\d[\d.e+-]*(?!\S)')


class Mark(NamedTuple):
    span: Span
    text: str

    @property
    def is_plain(self) -> bool:
        """Whether its text only says that this is a cry, or which one."""
        return bool(_ONLY_MARKS_A_CRY.fullmatch(folded(self.text)))


def read_marks(path: Path) -> list[Mark] | None:
    """None for a text file that holds something else, such as notes."""
    return _audacity(path) if path.suffix.lower() == ".txt" else _textgrid(path)


def audacity_labels(spans: list[Span]) -> str:
    return "".join(f"{start:.6f}\t{end:.6f}\t{CRY}\n" for start, end in spans)


def _audacity(path: Path) -> list[Mark] | None:
    # A line that starts with a backslash holds the frequencies of the label above it.
    lines = enumerate((line[:_LONGEST_LINE] for line in read_text(path).splitlines()), 1)
    filled = {number: line for number, line in lines if line.strip(' \t;,"') and not line.startswith("\\")}
    readings = {separator: {number: _row(line, separator) for number, line in filled.items()} for separator in "\t;, "}
    separator, rows = max(readings.items(), key=lambda reading: sum(row.times == 2 for row in reading[1].values()))
    times = "".join(row.start + row.end for row in rows.values() if row.times == 2)
    # A note may begin with two numbers too, but then has neither a table's separator nor decimals.
    if rows and not re.search("." if separator in "\t;" else r"[.,]\d", times):
        return None
    marks: list[Mark] = []
    for number, row in rows.items():
        if span := span_of(row.start, row.end):
            marks.append(Mark(span, row.text))
        elif marks or row.times:  # otherwise it is a title or a header
            raise InputError(f"{path}, line {number}: a label is a start, a later end and a text, parted by tabs.")
    return marks


class _Row(NamedTuple):
    start: str
    end: str
    text: str
    times: int
    """How many of the first two cells are times."""


def _row(line: str, separator: str) -> _Row:
    start, end, *rest = *next(csv.reader([line], delimiter=separator, skipinitialspace=True)), "", ""
    return _Row(start, end, tidy(" ".join(rest)), sum(seconds(cell) is not None for cell in (start, end)))


def _textgrid(path: Path) -> list[Mark]:
    tokens = (token.removeprefix('"').removesuffix('"').replace('""', '"') for token in _tokens(path))
    try:
        *_, tier_count = islice(tokens, 5)
        tiers = [_tier(tokens) for _ in range(int(tier_count))]
    except ValueError as error:
        raise InputError(f"{path} is cut off, or is no TextGrid. In Praat, use 'Save as text file'.") from error
    filled = [(name, marks) for name, marks in tiers if marks]
    chosen = [(name, marks) for name, marks in tiers if folded(name) in _CRY_TIERS]
    chosen = chosen or [(name, marks) for name, marks in tiers if folded(name) in _LABEL_TIERS] or filled
    if len(chosen) > 1:
        raise InputError(f"{path} has the tiers {some(name for name, _ in chosen)}. Name just one of them `cry`.")
    return chosen[0][1] if chosen else []


def _tokens(path: Path) -> list[str]:
    return _PRAAT_TOKEN.findall(read_text(path))


def _tier(tokens: Iterator[str]) -> tuple[str, list[Mark]]:
    """Its name, and those of its intervals that have a text."""
    kind, name, _, _, count = islice(tokens, 5)
    marks = []
    for _ in range(int(count)):
        if kind != "IntervalTier":
            _time, _text = islice(tokens, 2)
            continue
        start, end, text = islice(tokens, 3)
        if folded(text) not in ("", "silent", "silence", "sil"):
            marks.append(Mark(Span(round(max(float(start), 0), 3), round(float(end), 3)), text.strip()))
    return name, marks
