"""Makes a manifest of one or more tables that hold features in place of audio."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold
from cry_experiments.data.manifest import PARTITIONS, Manifest
from cry_experiments.data.tables import Table
from cry_experiments.data.tables.columns import find_role
from feature_store.errors import InputError

_PARTITION = "|".join(PARTITIONS)
PARTITION_FILE_NAME = re.compile(
    rf"(?P<partition_first>{_PARTITION})(?:[_ -](?P<label_last>.+))?"
    rf"|(?P<label_first>.+)[_ -](?P<partition_last>{_PARTITION})",
    re.IGNORECASE,
)
"""A file name such as `train_pain`, `pain_train` or `test`."""

# Columns that are needed only while the tables are read.
_PLACE = "place"
_FILE_LABEL = "named label"


def read_features(tables: Sequence[Table]) -> Manifest:
    """Return a clip for each row of the tables, with the features in the first table's order."""
    clips = pd.concat([_read_clips(table, is_one_of_several=len(tables) > 1) for table in tables]).fillna("")
    # openSMILE's class column holds one placeholder throughout, unless it is told otherwise.
    if clips[_FILE_LABEL].any() and clips.get("label", pd.Series()).nunique() < 2:
        clips["label"] = clips[_FILE_LABEL]

    first = tables[0]
    blocks: list[np.ndarray] = []
    for table in tables:
        _check_features(table, first)
        blocks.append(table.numbers.take(pd.Index(table.number_names).get_indexer(first.number_names), axis=1))

    clips = _name_clips(clips).drop(columns=[_PLACE, _FILE_LABEL]).assign(position=np.arange(len(clips)))
    unused = [
        name for name in first.text if name and not find_role(name, first.label or "label") and "sha256" not in name
    ]
    notes = [f"Not features, as they hold text, ids or times: {abbreviate(unused, 12)}."] if unused else []
    return Manifest(clips, notes=notes, kind="table", features=np.concatenate(blocks), feature_names=first.number_names)


def _read_clips(table: Table, is_one_of_several: bool) -> pd.DataFrame:
    clips = table.annotations()
    name_columns = table.columns_for("file") + table.columns_for("name")
    clips["clip"] = name_columns[0].str.replace("\\", "/", regex=False) if name_columns else ""
    prefix = f"{table.path.name} " if is_one_of_several else ""
    clips[_PLACE] = [f"{prefix}row {row}" for row in clips.index]

    clips[_FILE_LABEL] = ""
    match = PARTITION_FILE_NAME.fullmatch(table.path.stem)
    if match:
        clips[_FILE_LABEL] = match["label_last"] or match["label_first"] or ""
        if is_one_of_several:
            clips["partition"] = match["partition_first"] or match["partition_last"]
    return clips


def _check_features(table: Table, first: Table) -> None:
    if table.bad_number:
        raise InputError(table.bad_number)
    if not table.number_names:
        raise InputError(f"{table.path} has no `file` column to name audio, and no columns of numbers as features.")

    names = pd.Index(table.number_names)
    if repeated := names[names.duplicated()].tolist():
        raise InputError(f"{table.path} has several columns called {abbreviate(repeated)}. Give each its own name.")
    if unshared := sorted(set(first.number_names) ^ set(table.number_names)):
        raise InputError(f"{first.path} and {table.path} have different features: {abbreviate(unshared)}.")


def _name_clips(clips: pd.DataFrame) -> pd.DataFrame:
    """Keep the user's name for each row as `row_name`, and make `clip` unique with the row's place if need be."""
    names = clips["clip"]
    # openSMILE calls every row 'unknown' unless it is told otherwise.
    all_have_one_name = len(names) > 1 and names.nunique() == 1
    is_placeholder = (names.map(casefold) == "unknown") | all_have_one_name

    is_ambiguous = names.duplicated(keep=False) & (names != "")
    unique_names = names.mask(is_ambiguous, names + " (" + clips[_PLACE] + ")")
    unique_names = unique_names.mask(unique_names == "", clips[_PLACE])
    return clips.assign(row_name=names.mask(is_placeholder, ""), clip=unique_names)
