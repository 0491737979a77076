"""The `Table`, which keeps text columns apart from numbers, and how rows of cells are parsed into one."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, starmap
from pathlib import Path
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold, clean_text, is_blank
from cry_experiments.data.tables.columns import (
    ROLES,
    TimeColumn,
    bare_name,
    find_role,
    is_bookkeeping,
    is_opensmile_feature,
)
from feature_store.errors import InputError, unknown_name_error

Cells = list[str]
NumberedRow = tuple[int, Cells]

MAX_COLUMNS = 100_000
HEADER_SEARCH_ROWS = 30
TOO_LARGE = "is infinite, or too large to compute with. Correct it, or leave the cell empty if it is unknown."
_TYPE_SAMPLE_ROWS = 50
_MIN_FEATURES = 60
_FILLED_SAMPLE_ROWS = 100
_RESERVED_COLUMNS = ["", "clip", "path", "span", "position", "row"]
_INFINITE = re.compile(r"[-+−]?(inf|infinity|∞|1\.#inf\d*)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?(\d[\d.,'\s]*|[.,]\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"(^|[-+])0?,|\d{4},|,(?!\d{3}(,|$))")
"""A comma that can't be a thousands separator."""


@dataclass(frozen=True)
class Table:
    """A table as it was read from a file or a DataFrame.

    Attributes:
        path: Names the table in messages. Its folder is where the paths in the table start.
        text: The text columns under the header's names, indexed by the row numbers that a spreadsheet shows.
        numbers: The other columns, as float32.
        written_numbers: Those of them that may describe a recording, as text and with all their digits.
        label: The column that the user wants to predict, or None if no label is needed.
        bad_number: A message about the first cell that should be a number and isn't. It matters only if the numbers
            are used.
        subject: The column that the user named as the subjects', if any.
        notes: On how the file was read.
    """

    path: Path
    text: pd.DataFrame
    numbers: np.ndarray
    number_names: list[str]
    written_numbers: pd.DataFrame
    label: str | None
    bad_number: str | None = None
    subject: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def filled_number_columns(self) -> int:
        """How many columns of numbers have a value in their first rows."""
        return int(np.isfinite(self.numbers[:_FILLED_SAMPLE_ROWS]).any(axis=0).sum())

    def with_subject(self, name: str | None) -> Self:
        """Return the table with this column as the subjects', and so as no feature."""
        if not name:
            return self
        offered = [column for column in [*self.text, *self.written_numbers] if column]
        if casefold(name) not in map(casefold, offered):
            raise InputError(f"{self.path}: {unknown_name_error('column for --subject', name, offered)}")
        kept = [index for index, column in enumerate(self.number_names) if casefold(column) != casefold(name)]
        return replace(
            self,
            subject=casefold(name),
            numbers=self.numbers[:, kept],
            number_names=[self.number_names[index] for index in kept],
        )

    def columns_for(self, role: str) -> list[pd.Series]:
        """Return the filled columns that have one of the role's names, the most usual name first."""
        names = [bare_name(name) for name in self.text.columns]
        columns: list[pd.Series] = []
        for usual_name in ROLES[role]:
            columns += [self.text.iloc[:, index] for index, name in enumerate(names) if name == usual_name]
        return [column for column in columns if column.any()]

    def annotations(self) -> pd.DataFrame:
        """Return the columns that may describe a clip, as text and under lower-case names.

        The label, subject, partition and fold also stand under these standard names.
        """
        table = pd.concat([self.text, self.written_numbers], axis=1).rename(columns=casefold)
        table = table.loc[:, ~table.columns.duplicated()]

        roles = ["partition", "fold"]
        if self.subject:
            table["subject"] = table.pop(self.subject)
        else:
            roles.insert(0, "subject")
        table = table.drop(columns=_RESERVED_COLUMNS, errors="ignore")
        if casefold(self.label or "") == "label":
            roles.insert(0, "label")
        for role in roles:
            column = self._choose_column(role)
            if column is not None:
                table[role] = column
        return table.rename_axis("row")

    def _choose_column(self, role: str) -> pd.Series | None:
        """Return the column that is named after the role, or else one that has another of its usual names."""
        columns = self.columns_for(role)
        columns = [column for column in columns if bare_name(column.name) == role] or columns
        if any(not column.map(casefold).equals(columns[0].map(casefold)) for column in columns):
            names = " and ".join(f"'{column.name}'" for column in columns)
            advice = f"Choose one with --{role}" if role in ("label", "subject") else f"Name just one `{role}`"
            raise InputError(f"{self.path}: {names} differ, and each could be the {role}. {advice}.")
        return columns[0] if columns else None


def find_descriptive_columns(names: Sequence[str], numbers: np.ndarray) -> list[int]:
    """Return the columns of numbers that may describe a recording: codes and counts, or all in a table of few."""
    opening = numbers[:_FILLED_SAMPLE_ROWS]
    if np.isfinite(opening).any(axis=0).sum() < _MIN_FEATURES:
        return list(range(len(names)))
    is_whole = (np.nan_to_num(opening) % 1 == 0).all(axis=0)
    return [index for index, name in enumerate(names) if is_whole[index] and not is_opensmile_feature(name)][
        :_MIN_FEATURES
    ]


def tidy_numbers(column: pd.Series) -> pd.Series:
    """Return a column of numbers, as text, in their shortest spelling: `3,50` becomes `3.5`.

    If that would lose anything, such as a long id's last digits or a code's leading zero, it stays as it is written.
    """
    column = column.map(lambda cell: "" if is_blank(cell) else _unquote(cell)).astype("str")
    shortest = {cell: _shortest_spelling(cell) for cell in column.unique() if cell}
    with_comma = [cell for cell in shortest if "," in cell]
    time_column = TimeColumn.named(column.name)
    may_have_thousands = (with_comma and not any(map(_DECIMAL_COMMA.search, with_comma))) or (
        time_column and time_column.unit != 1
    )
    if may_have_thousands or None in shortest.values() or len(set(shortest.values())) < len(shortest):
        return column
    return column.map(shortest | {"": ""})


def _shortest_spelling(cell: str) -> str | None:
    try:
        value = float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None
    spelling = f"{value:.7g}"
    is_exact = float(spelling) == value and "e+" not in spelling and not re.match(r"0\d|\d+_", cell)
    return spelling if is_exact else None


class HeaderScore(NamedTuple):
    """How much a row looks like a header. Scores compare field by field, and the highest is the header."""

    has_several_cells: bool = False
    roles: int = 0
    names: int = 0


def score_header(cells: Cells, label: str) -> HeaderScore:
    """Count the known column names in a row, and all of its cells that are not numbers."""
    names = [cell for cell in cells if cell.strip() and not _NUMBER.fullmatch(cell.strip())]
    roles = {find_role(name, label) for name in names[:500] + names[-500:]} - {None}
    return HeaderScore(len(cells) > 1, len(roles), len(names))


def check_width(path: Path, columns: int) -> None:
    """Refuse a table with more than `MAX_COLUMNS`."""
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


def parse_cells(path: Path, rows: Iterator[NumberedRow], label: str) -> Table:
    """Make a table of rows of cells: find the header, and tell the columns of numbers from those of text."""
    filled = ((number, cells) for number, cells in rows if any(map(str.strip, cells)))
    opening = list(islice(filled, HEADER_SEARCH_ROWS))
    check_width(path, max((len(cells) for _, cells in opening), default=0))

    scores = [score_header(cells, label) for _, cells in opening]
    if not scores or not max(scores).names:
        raise InputError(f"{path} has no header. Its first row should name the columns, such as `file,label,subject`.")
    header_index = scores.index(max(scores))
    _, header = opening[header_index]

    # Tables that were joined end to end repeat their header.
    body = ((number, cells) for number, cells in chain(opening[header_index + 1 :], filled) if cells != header)
    sample = list(islice(body, _TYPE_SAMPLE_ROWS))
    if not sample:
        raise InputError(f"{path} has no rows below its header.")

    names = [clean_text(_unquote(name)) for name in header]
    if all(len(cells) == len(names) + 1 and cells[0].isdecimal() and cells[-1] for _, cells in sample):
        names = ["", *names]  # R writes row names without a heading
    return _parse_body(path, names, sample, body, label)


def _parse_body(path: Path, names: Cells, sample: list[NumberedRow], rest: Iterator[NumberedRow], label: str) -> Table:
    number_indices: list[int] = []
    text_indices: list[int] = []
    for index, name in enumerate(names):
        if not find_role(name, label) and not is_bookkeeping(name) and _is_mostly_numbers(sample, index):
            number_indices.append(index)
        else:
            text_indices.append(index)

    reader = _NumberReader(path, [names[index] for index in number_indices])

    def split(row: int, cells: Cells) -> tuple[int, Cells, np.ndarray]:
        if any(map(str.strip, cells[len(names) :])):
            raise InputError(
                f"{path}, row {row}: {len(cells)} cells under a header of {len(names)}. "
                "Put a cell that contains the separator in double quotes."
            )
        is_short = len(cells) < len(names)
        padded = cells + [""] * (len(names) - len(cells))
        return row, padded, reader.read(row, [padded[index] for index in number_indices], is_short)

    rows = starmap(split, chain(sample, rest))
    opening = list(islice(rows, _FILLED_SAMPLE_ROWS))
    descriptive = find_descriptive_columns(reader.names, np.stack([values for _, _, values in opening]))
    kept_indices = text_indices + [number_indices[index] for index in descriptive]

    text_by_row: dict[int, Cells] = {}
    numbers: list[np.ndarray] = []
    for row, cells, values in chain(opening, rows):
        text_by_row[row] = [_unquote(cells[index]) for index in kept_indices]
        numbers.append(values)

    kept_names = [names[index] for index in kept_indices]
    kept = pd.DataFrame(list(text_by_row.values()), index=list(text_by_row), columns=kept_names, dtype="str")
    text = kept.iloc[:, : len(text_indices)]
    written_numbers = kept.iloc[:, len(text_indices) :].apply(tidy_numbers)
    return Table(path, text, np.stack(numbers), reader.names, written_numbers, label, reader.describe_problem())


def _is_mostly_numbers(sample: Sequence[NumberedRow], index: int) -> bool:
    column = [cells[index].strip() for _, cells in sample if index < len(cells)]
    if column and all(map(_NUMBER.fullmatch, column[:3])):
        return True
    filled = [cell for cell in column if not is_blank(cell)]
    numbers = [cell for cell in filled if _NUMBER.fullmatch(cell) or _INFINITE.fullmatch(cell)]
    return 2 * len(numbers) >= len(filled)


def _unquote(cell: str) -> str:
    """Strip the single quotes that openSMILE puts around names, or the one that marks a formula's sign as text."""
    cell = cell.strip()
    if len(cell) > 1 and cell[0] == cell[-1] == "'":
        return cell[1:-1]
    return re.sub(r"^'(?=[-=+@])", "", cell)


_Finding = Literal["point", "comma", "decimal comma", "text", "infinite", "short row"]


class _NumberReader:
    """Reads numbers with decimal points or decimal commas, and notes what would make the result a guess."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self.path = path
        self.names = names
        self._first_seen: dict[_Finding, str] = {}

    def read(self, row: int, cells: Cells, is_short: bool) -> np.ndarray:
        """Return one row's numbers as float32, with NaN for a cell that holds none."""
        joined = "".join(cells)  # one search of the whole row is far quicker than one of each cell
        self._note_decimal_marks(row, cells, joined)
        plain = cells
        if "," in joined or "−" in joined:
            plain = [cell.replace(",", ".").replace("−", "-") for cell in cells]

        try:
            values = np.array(plain, np.float64)
        except ValueError:
            values = np.array([self._read_cell(row, cells, index, cell) for index, cell in enumerate(plain)])
        if is_short and cells and not cells[-1] and np.isfinite(values).any():
            self._first_seen.setdefault("short row", f"{self.path}, row {row}")

        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        if np.isinf(values).any():
            self._note("infinite", row, cells, int(np.isinf(values).argmax()))
        return values

    def describe_problem(self) -> str | None:
        """Return a message about the worst problem in the rows that were read, or None."""
        seen = self._first_seen
        comma = seen.get("decimal comma") or seen.get("comma")
        if "text" in seen:
            return f"{seen['text']} is not a plain number. Correct it, or leave the cell empty if it is unknown."
        if "infinite" in seen:
            return f"{seen['infinite']} {TOO_LARGE}"
        if "short row" in seen:
            return f"{seen['short row']} has fewer cells than the header. Was the file cut off?"
        if comma and "point" in seen:
            return f"{comma} has a comma, and other cells a point. Use one decimal mark and no thousands separators."
        if comma and "decimal comma" not in seen:
            return f"{comma} may have a decimal comma or a thousands separator. Save it with decimal points."
        return None

    def _note_decimal_marks(self, row: int, cells: Cells, joined: str) -> None:
        if "." in joined and "point" not in self._first_seen:
            for index, cell in enumerate(cells):
                if "." in cell and not is_blank(cell):
                    self._note("point", row, cells, index)
                    break
        if "," in joined and "decimal comma" not in self._first_seen:
            for index, cell in enumerate(cells):
                if "," in cell:
                    self._note("decimal comma" if _DECIMAL_COMMA.search(cell) else "comma", row, cells, index)

    def _read_cell(self, row: int, cells: Cells, index: int, plain: str) -> float:
        try:
            return float(_unquote(plain))
        except ValueError:
            if not is_blank(plain):
                self._note("text", row, cells, index)
            return np.nan

    def _note(self, finding: _Finding, row: int, cells: Cells, index: int) -> None:
        self._first_seen.setdefault(finding, f"{self.path}, row {row}, column '{self.names[index]}': '{cells[index]}'")
