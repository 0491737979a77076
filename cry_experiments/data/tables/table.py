"""A table after reading: text columns apart from numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold, clean_text, is_blank
from cry_experiments.data.feature_columns import is_opensmile_feature
from cry_experiments.data.tables.columns import ROLES, bare, is_bookkeeping, role_of
from feature_store.errors import InputError

MAX_COLUMNS = 100_000
_FEWEST_FEATURES = 60


@dataclass(frozen=True)
class Table:
    path: Path
    text: pd.DataFrame
    """Under the header's own names, indexed by the row numbers that a spreadsheet shows."""
    numbers: np.ndarray
    number_names: list[str]
    label: str | None
    """The column that the user wants to predict, or None if no label is needed."""
    bad_number: str | None = None
    """The first cell that should be a number and isn't. It matters only if the numbers are used."""

    @property
    def filled_number_columns(self) -> int:
        return int(np.isfinite(self.numbers[:100]).any(axis=0).sum())

    def columns_for(self, role: str) -> list[pd.Series]:
        """Those with one of the role's names, the most usual name first."""
        names = [bare(name) for name in self.text.columns]
        found = [self.text.iloc[:, place] for usual in ROLES[role] for place, name in enumerate(names) if name == usual]
        return [column for column in found if column.any()]

    def annotations(self) -> pd.DataFrame:
        """Gives the text columns and any whole numbers as text, under lower-case names, and each role under its own."""
        table = pd.concat([self.text, self._whole_numbers()], axis=1).rename(columns=casefold)
        table = table.loc[:, ~table.columns.duplicated()].drop(
            columns=["", "clip", "path", "span", "position", "row"], errors="ignore"
        )
        chose_another = casefold(self.label or "") != "label"
        for role in ("subject", "partition", "fold") if chose_another else ("label", "subject", "partition", "fold"):
            columns = self.columns_for(role)
            columns = [column for column in columns if bare(column.name) == role] or columns
            if any(not column.map(casefold).equals(columns[0].map(casefold)) for column in columns):
                names = " and ".join(f"'{column.name}'" for column in columns)
                raise InputError(f"{self.path}: {names} differ, and each could be the {role}. Name just one `{role}`.")
            if columns:
                table[role] = columns[0]
        return table.rename_axis("row")

    def _whole_numbers(self) -> pd.DataFrame:
        """Codes and counts, and in a table without features all numbers, may describe a recording."""
        columns = pd.DataFrame(self.numbers, self.text.index, self.number_names)
        if len(self.number_names) >= _FEWEST_FEATURES:
            columns = columns.loc[:, [not is_opensmile_feature(name) for name in self.number_names]]
            columns = columns.loc[:, (columns[:100].fillna(0) % 1 == 0).all()].iloc[:, :_FEWEST_FEATURES]
        return columns.map(lambda value: f"{value:.7g}" if np.isfinite(value) else "").astype("str")


def check_width(path: Path, columns: int) -> None:
    if columns > MAX_COLUMNS:
        raise InputError(f"{path} has {columns:,} columns, and the limit is {MAX_COLUMNS:,}.")


Cells = list[str]
ROWS_FOR_THE_HEADER = 30
TOO_LARGE = "is infinite, or too large to compute with. Correct it, or leave the cell empty if it is unknown."
_ROWS_FOR_TYPES = 50
_INFINITE = re.compile(r"[-+−]?(inf|infinity|∞|1\.#inf\d*)", re.IGNORECASE)
_NUMBER = re.compile(r"[-+−]?(\d[\d.,'\s]*|[.,]\d+)(e[-+]?\d+)?%?", re.IGNORECASE)
_ONLY_A_DECIMAL_COMMA = re.compile(r"(^|[-+])0?,|\d{4},|,(?!\d{3}(,|$))")


def header_score(cells: Cells, label: str) -> tuple[bool, int, int]:
    """The header is the row with the most known column names, and then the most names."""
    names = [cell for cell in cells if cell.strip() and not _NUMBER.fullmatch(cell.strip())]
    return len(cells) > 1, len({role_of(name, label) for name in names[:500] + names[-500:]} - {None}), len(names)


def parse_cells(path: Path, rows: Iterator[tuple[int, Cells]], label: str) -> Table:
    filled = ((number, cells) for number, cells in rows if any(map(str.strip, cells)))
    opening = list(islice(filled, ROWS_FOR_THE_HEADER))
    check_width(path, max((len(cells) for _, cells in opening), default=0))
    scores = [header_score(cells, label) for _, cells in opening]
    if not scores or not max(scores)[2]:
        raise InputError(f"{path} has no header. Its first row should name the columns, such as `file,label,subject`.")
    place = scores.index(max(scores))
    header = opening[place][1]
    # Tables that were joined end to end repeat their header.
    body = ((number, cells) for number, cells in chain(opening[place + 1 :], filled) if cells != header)
    sample = list(islice(body, _ROWS_FOR_TYPES))
    if not sample:
        raise InputError(f"{path} has no rows below its header.")
    names = [clean_text(_unquoted(name)) for name in header]
    if all(len(cells) == len(names) + 1 and cells[0].isdecimal() and cells[-1] for _, cells in sample):
        names = ["", *names]  # R writes row names without a heading
    return _table(path, names, sample, body, label)


def _table(
    path: Path, names: Cells, sample: list[tuple[int, Cells]], rest: Iterator[tuple[int, Cells]], label: str
) -> Table:
    numeric = [
        not role_of(name, label) and not is_bookkeeping(name) and _mostly_numbers(sample, place)
        for place, name in enumerate(names)
    ]
    number_places, text_places = np.flatnonzero(numeric).tolist(), np.flatnonzero(~np.array(numeric)).tolist()
    reader = _NumberReader(path, [names[place] for place in number_places])
    text, numbers = {}, []
    for number, cells in chain(sample, rest):
        if any(map(str.strip, cells[len(names) :])):
            raise InputError(
                f"{path}, row {number}: {len(cells)} cells under a header of {len(names)}. "
                "Put a cell that contains the separator in double quotes."
            )
        short = len(cells) < len(names)
        cells = cells + [""] * (len(names) - len(cells))
        text[number] = [_unquoted(cells[place]) for place in text_places]
        numbers.append(reader.read(number, [cells[place] for place in number_places], short))
    columns = [names[place] for place in text_places]
    frame = pd.DataFrame(list(text.values()), index=list(text), columns=columns, dtype="str")
    return Table(path, frame, np.stack(numbers), reader.names, label, reader.problem())


def _mostly_numbers(sample: Sequence[tuple[int, Cells]], place: int) -> bool:
    cells = [cells[place].strip() for _, cells in sample if place < len(cells)]
    if cells and all(map(_NUMBER.fullmatch, cells[:3])):
        return True
    known = [cell for cell in cells if not is_blank(cell)]
    return 2 * sum(bool(_NUMBER.fullmatch(cell) or _INFINITE.fullmatch(cell)) for cell in known) >= len(known)


def _unquoted(cell: str) -> str:
    """openSMILE puts names in single quotes, and one before a formula's sign marks it as text."""
    cell = cell.strip()
    return cell[1:-1] if len(cell) > 1 and cell[0] == cell[-1] == "'" else re.sub(r"^'(?=[-=+@])", "", cell)


class _NumberReader:
    """Reads decimal points or decimal commas, and notes what would make the result a guess."""

    def __init__(self, path: Path, names: list[str]) -> None:
        self.path, self.names = path, names
        self._first: dict[str, str] = {}

    def read(self, row: int, cells: Cells, short: bool) -> np.ndarray:
        joined = "".join(cells)
        if "." in joined and "point" not in self._first:
            self._note("point", row, cells, next(place for place, cell in enumerate(cells) if "." in cell))
        if "," in joined and "sure comma" not in self._first:
            for place, cell in enumerate(cells):
                if "," in cell:
                    self._note("sure comma" if _ONLY_A_DECIMAL_COMMA.search(cell) else "comma", row, cells, place)
        foreign = "," in joined or "−" in joined
        plain = [cell.replace(",", ".").replace("−", "-") for cell in cells] if foreign else cells
        try:
            values = np.array(plain, np.float64)
        except ValueError:
            values = np.array([self._careful(row, cells, place, cell) for place, cell in enumerate(plain)])
        if short and cells and not cells[-1] and np.isfinite(values).any():
            self._first.setdefault("short", f"{self.path}, row {row}")
        with np.errstate(over="ignore"):
            values = values.astype(np.float32)
        if np.isinf(values).any():
            self._note("infinite", row, cells, int(np.isinf(values).argmax()))
        return values

    def problem(self) -> str | None:
        first = self._first
        comma = first.get("sure comma") or first.get("comma")
        if "text" in first:
            return f"{first['text']} is not a plain number. Correct it, or leave the cell empty if it is unknown."
        if "infinite" in first:
            return f"{first['infinite']} {TOO_LARGE}"
        if "short" in first:
            return f"{first['short']} has fewer cells than the header. Was the file cut off?"
        if comma and "point" in first:
            return f"{comma} has a comma, and other cells a point. Use one decimal mark and no thousands separators."
        if comma and "sure comma" not in first:
            return f"{comma} may have a decimal comma or a thousands separator. Save it with decimal points."
        return None

    def _careful(self, row: int, cells: Cells, place: int, plain: str) -> float:
        try:
            return float(_unquoted(plain))
        except ValueError:
            if not is_blank(plain):
                self._note("text", row, cells, place)
            return np.nan

    def _note(self, kind: str, row: int, cells: Cells, place: int) -> None:
        self._first.setdefault(kind, f"{self.path}, row {row}, column '{self.names[place]}': '{cells[place]}'")
