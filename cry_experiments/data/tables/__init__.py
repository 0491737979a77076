"""Reads a `Table` as people save it: CSV with any separator, ARFF, xlsx, Parquet or a DataFrame."""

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
from cry_experiments.data.tables.columns import find_role, is_bookkeeping
from cry_experiments.data.tables.table import (
    HEADER_SEARCH_ROWS,
    TOO_LARGE,
    Cells,
    HeaderScore,
    NumberedRow,
    Table,
    check_width,
    find_descriptive_columns,
    parse_cells,
    score_header,
    tidy_numbers,
)
from feature_store.errors import InputError

SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".arff", ".parquet")
_SEPARATORS = ",;\t|"
_ARFF_ATTRIBUTE = re.compile(r"""@attribute\s+('[^']*'|"[^"]*"|\S+)""", re.IGNORECASE)


def read_table(path: Path, label: str | None) -> Table:
    """Read a table file of any kind. `label` names the column that the user wants to predict, which stays text."""
    match path.suffix.lower():
        case ".xlsx":
            read = _read_workbook
        case ".arff":
            read = _read_arff
        case ".parquet":
            read = _read_parquet
        case _:
            read = _read_delimited
    try:
        return replace(read(path, label or "label"), label=label)
    except (csv.Error, zipfile.BadZipFile, SyntaxError, pa.ArrowException, OSError) as error:
        raise InputError(f"{path} can't be read as a {path.suffix} table: {error}.") from error


def table_from_frame(frame: pd.DataFrame, path: Path, label: str | None) -> Table:
    """Make a table of a DataFrame. `path` names it in messages, and its folder is where the paths in it start."""
    if frame.columns.has_duplicates or frame.empty:
        raise InputError(f"{path} needs some rows, and a name of its own for each column.")
    frame = frame.infer_objects()
    drop_index = frame.index.names == [None] or frame.index.name in frame
    frame = frame.reset_index(drop=drop_index).rename(columns=str)
    frame.index += 1

    number_names = [
        name
        for name in frame.select_dtypes("number", exclude="timedelta")
        if not find_role(name, label or "label") and not is_bookkeeping(name)
    ]
    text = frame.drop(columns=number_names).astype("str").fillna("")
    with np.errstate(over="ignore"):
        numbers = frame[number_names].to_numpy(np.float32, na_value=np.nan)

    bad_number = None
    if np.isinf(numbers).any():
        row, column = np.argwhere(np.isinf(numbers))[0]
        name = number_names[column]
        bad_number = f"{path}, row {row + 1}, column '{name}': '{frame[name].iloc[row]}' {TOO_LARGE}"

    descriptive = frame[[number_names[index] for index in find_descriptive_columns(number_names, numbers)]]
    # pandas makes floats of whole numbers that have gaps.
    written_numbers = descriptive.astype("str").fillna("").replace(r"\.0$", "", regex=True).apply(tidy_numbers)
    return Table(path, text, numbers, number_names, written_numbers, label, bad_number)


def _read_parquet(path: Path, label: str) -> Table:
    check_width(path, len(pq.read_schema(path)))
    return table_from_frame(pd.read_parquet(path), path, label)


def _read_delimited(path: Path, label: str) -> Table:
    """Read CSV with whichever separator gives the best header."""
    notes: list[str] = []
    lines = read_text(path, notes).splitlines(keepends=True)
    if _is_arff(lines):  # openSMILE writes ARFF under whatever name it is given
        return _read_arff(path, label)
    widths = [line.count(separator) + 1 for line in lines[:HEADER_SEARCH_ROWS] for separator in _SEPARATORS]
    check_width(path, max(widths, default=0))

    def split_lines(separator: str) -> Iterator[Cells]:
        return csv.reader(lines, delimiter=separator, skipinitialspace=True)

    def score_separator(separator: str) -> HeaderScore:
        try:
            return _best_header_score(split_lines(separator), label)
        except csv.Error:  # with the wrong separator, a wide row is one cell past the csv module's limit
            return HeaderScore()

    best_separator = max(_SEPARATORS, key=score_separator)
    return replace(parse_cells(path, enumerate(split_lines(best_separator), start=1), label), notes=tuple(notes))


def _best_header_score(rows: Iterator[Cells], label: str) -> HeaderScore:
    opening = islice((cells for cells in rows if any(cells)), HEADER_SEARCH_ROWS)
    return max((score_header(cells, label) for cells in opening), default=HeaderScore())


def _is_arff(lines: list[str]) -> bool:
    for line in lines:
        text = line.strip().lower()
        if text and not text.startswith("%"):
            return text.startswith(("@relation", "@attribute"))
    return False


def _read_arff(path: Path, label: str) -> Table:
    notes: list[str] = []
    lines = read_text(path, notes).splitlines(keepends=True)
    data_line = next((index for index, line in enumerate(lines) if line.strip().lower() == "@data"), None)
    if data_line is None:
        raise InputError(f"{path} has no @data line, so it is not an ARFF file.")
    attributes = [_ARFF_ATTRIBUTE.match(line.strip()) for line in lines[:data_line]]
    header = [attribute[1].strip("'\"") for attribute in attributes if attribute]

    def rows() -> Iterator[NumberedRow]:
        yield data_line, header
        for number, line in enumerate(lines[data_line + 1 :], start=data_line + 2):
            if line.lstrip().startswith("{"):
                raise InputError(f"{path}, row {number}: sparse ARFF is not supported. Save it as dense ARFF or CSV.")
            if not line.lstrip().startswith("%"):
                quote = '"' if re.search(r'(^|,)\s*"', line) else "'"
                yield number, next(csv.reader([line], quotechar=quote, skipinitialspace=True), [])

    return replace(parse_cells(path, rows(), label), notes=tuple(notes))


def _read_workbook(path: Path, label: str) -> Table:
    """Read the sheet whose header has the most known column names."""
    import openpyxl  # slow, and seldom needed

    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            sheets = openpyxl.load_workbook(file, data_only=True).worksheets
        except KeyError as error:
            raise InputError(f"{path} is a zip archive, but not a workbook.") from error

        role_counts = [_best_header_score(_sheet_rows(sheet), label).roles for sheet in sheets]
        best = [sheet for sheet, count in zip(sheets, role_counts, strict=True) if count == max(role_counts)]
        if len(best) > 1 and max(role_counts):
            names = " and ".join(f"'{sheet.title}'" for sheet in best)
            raise InputError(f"{path} has a table on several sheets, {names}. Put all rows on one.")
        return parse_cells(path, enumerate(_sheet_rows(best[0]), start=1), label)


def _sheet_rows(sheet: Any) -> Iterator[Cells]:
    """Yield each row's cells. A cell that is merged over several rows stands in each, but a wide title only once."""
    merged = {
        (row, area.min_col): sheet.cell(area.min_row, area.min_col)
        for area in sheet.merged_cells.ranges
        for row in range(area.min_row, area.max_row + 1)
    }
    for row in sheet.iter_rows():
        yield [_format_cell(merged.get((cell.row, cell.column), cell)) for cell in row]


def _format_cell(cell: Any) -> str:
    """Return a cell's text. A whole number keeps the leading zeros that its format shows."""
    if isinstance(cell.value, int) and re.fullmatch("0+", cell.number_format):
        return str(cell.value).zfill(len(cell.number_format))
    return "" if cell.value is None else str(cell.value)
