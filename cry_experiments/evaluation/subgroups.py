"""The held-out clips, parted by a column of the manifest."""

import numpy as np
import pandas as pd

from cry_experiments.common.text import casefold, is_blank, sorted_names
from cry_experiments.data.metadata import get_metadata
from feature_store.errors import InputError, unknown

MISSING = "(missing)"
_MOST_NUMBERS, _RANGES = 6, 3


def subgroups_of(predictions: pd.DataFrame, column: str) -> dict[str, pd.DataFrame]:
    """Gives the rows of each subgroup under its name: numbers in their order, then text, and then missing values."""
    values = _values(predictions, column)
    blank = values.map(is_blank)
    numbers = pd.to_numeric(values.str.replace(",", "."), errors="coerce").astype(float).where(np.isfinite)
    names = values.groupby(values.map(casefold)).transform("first")
    if numbers.nunique() > _MOST_NUMBERS:
        names.update(_ranges(numbers.dropna(), names, predictions["group"]))
    else:
        names.update(names.groupby(numbers).transform("first"))
    of_numbers = names[numbers.dropna().sort_values().index].unique()
    names = names.mask(blank, MISSING)
    order = [*of_numbers, *sorted_names(names[numbers.isna() & ~blank]), *names[blank].unique()]
    return {name: predictions[names == name] for name in order}


def _values(predictions: pd.DataFrame, column: str) -> pd.Series:
    columns = get_metadata(predictions)
    spelling = {_key(name): name for name in columns} | {casefold(name): name for name in columns}
    if name := spelling.get(casefold(column)) or spelling.get(_key(column)):
        return columns[name].astype("str").fillna("")
    kept = (
        "A run keeps its manifest's other columns, but not those that may identify someone, unless "
        "--log-columns names them. Runs of version 0.2.0 or earlier kept none."
    )
    if columns.empty:
        raise InputError(f"This run has no columns for --by. {kept} Add `{column}` to the manifest, and train again.")
    raise InputError(f"{unknown('column for --by', column, columns)} {kept}")


def _key(name: str) -> str:
    return casefold(name).replace(" ", "_").replace("-", "_")


def _ranges(numbers: pd.Series, texts: pd.Series, groups: pd.Series) -> pd.Series:
    """Names each number's range by its ends. A subject's value counts once, however many clips have it."""
    distinct = pd.DataFrame({"number": numbers, "group": groups[numbers.index]}).drop_duplicates()["number"]
    edges = distinct.quantile(np.arange(1, _RANGES) / _RANGES, "lower")
    ordered = numbers.sort_values()
    ranges = texts[ordered.index].groupby(np.searchsorted(edges, ordered))
    lowest, highest = ranges.transform("first"), ranges.transform("last")
    return lowest.where(lowest == highest, lowest + " to " + highest)
