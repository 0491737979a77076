"""A table after reading: text columns apart from numbers."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold
from cry_experiments.data.feature_columns import is_opensmile_feature
from cry_experiments.data.tables.columns import ROLES, bare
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
