"""Tables that hold features in place of audio."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.corpus.listing import PARTITIONS, Listing
from cry_experiments.corpus.tables import Table
from cry_experiments.text import some
from feature_store.errors import InputError

NAMED_PART = re.compile(rf"({'|'.join(PARTITIONS)})(?:[_ -](.+))?", re.IGNORECASE)
"""A file name such as `train_pain` or `test`."""


def read_features(tables: Sequence[Table]) -> Listing:
    names = tables[0].number_names
    clips = pd.concat([_clips(table, several=len(tables) > 1) for table in tables]).fillna("")
    for table in tables:
        if table.bad_number:
            raise InputError(table.bad_number)
        if not table.number_names:
            raise InputError(f"{table.path} has no `file` column to name audio, and no columns of numbers as features.")
        if twice := pd.Index(table.number_names)[pd.Index(table.number_names).duplicated()].tolist():
            raise InputError(f"{table.path} has several columns called {some(twice)}. Give each its own name.")
        if odd := sorted(set(names) ^ set(table.number_names)):
            raise InputError(f"{tables[0].path} and {table.path} have different features: {some(odd)}.")
    blocks = [table.numbers.take(pd.Index(table.number_names).get_indexer(names), axis=1) for table in tables]

    # openSMILE calls every row 'unknown' unless it is told otherwise.
    ambiguous = clips["clip"].duplicated(keep=False) & (clips["clip"] != "")
    clips["clip"] = clips["clip"].mask(ambiguous, clips["clip"] + " (" + clips["place"] + ")")
    clips["clip"] = clips["clip"].mask(clips["clip"] == "", clips["place"])
    clips = clips.drop(columns="place").assign(position=np.arange(len(clips)))
    return Listing(clips, features=np.concatenate(blocks), feature_names=names)


def _clips(table: Table, several: bool) -> pd.DataFrame:
    clips = table.annotations()
    names = [*table.columns_for("file"), *table.columns_for("name"), ""][0]
    clips = clips.assign(
        clip=names, place=[f"{table.path.name} row {row}" if several else f"row {row}" for row in clips.index]
    )
    clips["clip"] = clips["clip"].str.replace("\\", "/", regex=False)
    if named := NAMED_PART.fullmatch(table.path.stem):
        if several:
            clips["partition"] = named[1]
        # openSMILE's class column holds a placeholder unless it is told otherwise.
        if named[2] and clips.get("label", pd.Series()).nunique() < 2:
            clips["label"] = named[2]
    return clips
