"""Tables that hold features in place of audio."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold
from cry_experiments.data.manifest import PARTITIONS, Manifest
from cry_experiments.data.tables import Table
from cry_experiments.data.tables.columns import role_of
from feature_store.errors import InputError

_PART = "|".join(PARTITIONS)
NAMED_PART = re.compile(
    rf"(?P<part>{_PART})(?:[_ -](?P<after>.+))?|(?P<before>.+)[_ -](?P<last>{_PART})", re.IGNORECASE
)
"""A file name such as `train_pain`, `pain_train` or `test`."""


def read_features(tables: Sequence[Table]) -> Manifest:
    names = tables[0].number_names
    clips = pd.concat([_clips(table, several=len(tables) > 1) for table in tables]).fillna("")
    # openSMILE's class column holds one placeholder throughout, unless it is told otherwise.
    if clips["named label"].any() and clips.get("label", pd.Series()).nunique() < 2:
        clips["label"] = clips["named label"]
    for table in tables:
        if table.bad_number:
            raise InputError(table.bad_number)
        if not table.number_names:
            raise InputError(f"{table.path} has no `file` column to name audio, and no columns of numbers as features.")
        if twice := pd.Index(table.number_names)[pd.Index(table.number_names).duplicated()].tolist():
            raise InputError(f"{table.path} has several columns called {abbreviate(twice)}. Give each its own name.")
        if odd := sorted(set(names) ^ set(table.number_names)):
            raise InputError(f"{tables[0].path} and {table.path} have different features: {abbreviate(odd)}.")
    blocks = [table.numbers.take(pd.Index(table.number_names).get_indexer(names), axis=1) for table in tables]

    # openSMILE calls every row 'unknown' unless it is told otherwise.
    placeholder = (clips["clip"].map(casefold) == "unknown") | (clips["clip"].nunique() == 1 < len(clips))
    clips["row_name"] = clips["clip"].mask(placeholder, "")
    ambiguous = clips["clip"].duplicated(keep=False) & (clips["clip"] != "")
    clips["clip"] = clips["clip"].mask(ambiguous, clips["clip"] + " (" + clips["place"] + ")")
    clips["clip"] = clips["clip"].mask(clips["clip"] == "", clips["place"])
    clips = clips.drop(columns=["place", "named label"]).assign(position=np.arange(len(clips)))
    unused = [
        name
        for name in tables[0].text
        if name and not role_of(name, tables[0].label or "label") and "sha256" not in name
    ]
    notes = [f"Not features, as they hold text, ids or times: {abbreviate(unused, 12)}."] if unused else []
    return Manifest(clips, [], notes, "table", np.concatenate(blocks), names)


def _clips(table: Table, several: bool) -> pd.DataFrame:
    clips = table.annotations()
    names = [*table.columns_for("file"), *table.columns_for("name"), ""][0]
    clips = clips.assign(
        clip=names, place=[f"{table.path.name} row {row}" if several else f"row {row}" for row in clips.index]
    )
    clips["clip"] = clips["clip"].str.replace("\\", "/", regex=False)
    named = NAMED_PART.fullmatch(table.path.stem)
    clips["named label"] = (named and (named["after"] or named["before"])) or ""
    if named and several:
        clips["partition"] = named["part"] or named["last"]
    return clips
