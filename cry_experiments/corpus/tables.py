"""Tables as people save them."""

import csv
import io
from pathlib import Path

import pandas as pd

from cry_experiments.text import folded, read_text
from feature_store.errors import InputError


def read_table(path: Path) -> pd.DataFrame:
    """Text cells under lower-case column names, indexed by the row numbers that a spreadsheet shows."""
    text = read_text(path)
    for separator in ",;\t":
        rows = list(csv.reader(io.StringIO(text, newline=""), delimiter=separator, skipinitialspace=True))
        for position, row in enumerate(rows):
            header = [folded(cell) for cell in row]
            if "file" in header and len(header) > 1:
                body = {
                    number: [cell.strip() for cell in (cells + [""] * len(header))[: len(header)]]
                    for number, cells in enumerate(rows[position + 1 :], start=position + 2)
                    if any(map(str.strip, cells))
                }
                return pd.DataFrame.from_dict(body, orient="index", columns=header, dtype="str")
    raise InputError(f"{path} has no header with the columns `file` and `label`.")
