"""Each kind of table file."""

import csv
import re
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cry_experiments.common.text import read_text
from cry_experiments.data.tables.columns import is_bookkeeping, role_of
from cry_experiments.data.tables.table import (
    ROWS_FOR_THE_HEADER,
    TOO_LARGE,
    Cells,
    Table,
    check_width,
    header_score,
    parse_cells,
)
from feature_store.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".arff", ".parquet")
_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)


def read_table(path: Path, label: str | None) -> Table:
    """`label` names the column that the user wants to predict, which stays text."""
    reader = {".xlsx": _workbook, ".arff": _arff, ".parquet": _parquet}.get(path.suffix.lower(), _delimited)
    try:
        return replace(reader(path, label or "label"), label=label)
    except (csv.Error, zipfile.BadZipFile, SyntaxError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path} can't be read as a {path.suffix} table: {error}.") from error


def _lines(path: Path) -> list[str]:
    return read_text(path).splitlines(keepends=True)


def _best_header(rows: Iterator[Cells], label: str) -> tuple[bool, int, int]:
    opening = islice((cells for cells in rows if any(cells)), ROWS_FOR_THE_HEADER)
    return max((header_score(cells, label) for cells in opening), default=(False, 0, 0))


def _is_arff(lines: list[str]) -> bool:
    first = next((line for line in lines if line.strip() and not line.lstrip().startswith("%")), "")
    return first.lstrip().lower().startswith(("@relation", "@attribute"))


def _delimited(path: Path, label: str) -> Table:
    lines = _lines(path)
    if _is_arff(lines):  # openSMILE writes ARFF under whatever name it is given
        return _arff(path, label)
    check_width(
        path, max((line.count(mark) + 1 for line in lines[:ROWS_FOR_THE_HEADER] for mark in ",;\t|"), default=0)
    )

    def rows(separator: str) -> Iterator[Cells]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def score(separator: str) -> tuple[bool, int, int]:
        try:
            return _best_header(rows(separator), label)
        except csv.Error:  # with the wrong separator, a wide row is one cell past the csv module's limit
            return False, 0, 0

    return parse_cells(path, enumerate(rows(max(",;\t|", key=score)), start=1), label)


def _arff(path: Path, label: str) -> Table:
    lines = _lines(path)
    start = next((place for place, line in enumerate(lines) if line.strip().lower() == "@data"), None)
    if start is None:
        raise InputError(f"{path} has no @data line, so it is not an ARFF file.")
    header = [match[1].strip("'\"") for line in lines[:start] if (match := _ATTRIBUTE.match(line.strip()))]

    def rows() -> Iterator[tuple[int, Cells]]:
        yield start, header
        for number, line in enumerate(lines[start + 1 :], start=start + 2):
            if line.lstrip().startswith("{"):
                raise InputError(f"{path}, row {number}: sparse ARFF is not supported. Save it as dense ARFF or CSV.")
            if not line.lstrip().startswith("%"):
                quote = '"' if re.search(r'(^|,)\s*"', line) else "'"
                yield number, next(csv.reader([line], quotechar=quote, skipinitialspace=True), [])

    return parse_cells(path, rows(), label)


def _workbook(path: Path, label: str) -> Table:
    import openpyxl  # slow, and seldom needed

    def rows(sheet: Any) -> Iterator[Cells]:
        return ([_shown(cell) for cell in row] for row in sheet.iter_rows())

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            sheets = openpyxl.load_workbook(file, data_only=True).worksheets
        except KeyError as error:
            raise InputError(f"{path} is a zip archive, but not a workbook.") from error
        roles = [_best_header(rows(sheet), label)[1] for sheet in sheets]
        best = [sheet for sheet, found in zip(sheets, roles, strict=True) if found == max(roles)]
        if len(best) > 1 and max(roles):
            names = " and ".join(f"'{sheet.title}'" for sheet in best)
            raise InputError(f"{path} has a table on several sheets, {names}. Put all rows on one.")
        return parse_cells(path, enumerate(rows(best[0]), start=1), label)


def _shown(cell: Any) -> str:
    """A whole number keeps the leading zeros that its format shows."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)


def _parquet(path: Path, label: str) -> Table:
    check_width(path, len(pq.read_schema(path)))
    return table_of(pd.read_parquet(path), path, label)


def table_of(frame: pd.DataFrame, path: Path, label: str) -> Table:
    """`path` names the frame in messages, and its folder is where the paths in it start."""
    if frame.columns.has_duplicates or frame.empty:
        raise InputError(f"{path} needs some rows, and a name of its own for each column.")
    frame = frame.infer_objects()
    frame = frame.reset_index(drop=frame.index.names == [None] or frame.index.name in frame).rename(columns=str)
    frame.index += 1
    numeric = [name for name in frame.select_dtypes("number") if not role_of(name, label) and not is_bookkeeping(name)]
    text = frame.drop(columns=numeric).astype("str").fillna("")
    with np.errstate(over="ignore"):
        numbers = frame[numeric].to_numpy(np.float32, na_value=np.nan)
    problem = None
    if np.isinf(numbers).any():
        row, name = next((row, numeric[place]) for row, place in np.argwhere(np.isinf(numbers)))
        problem = f"{path}, row {row + 1}, column '{name}': '{frame[name].iloc[row]}' {TOO_LARGE}"
    return Table(path, text, numbers, numeric, label, problem)
