"""The table of predictions: one row for each clip that a predictor answered."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.data.metadata import METADATA_PREFIX

PARTS = ("cv", "test", "train", "validation")
SHORTCUT_PREFIX = "shortcut/"
"""The start of the name of a column with the answers of a shortcut."""
MATCHED_PREFIX = "matched/"
"""The start of the names of the columns that the test under matched recording conditions gives."""
STRESS_PREFIX = "stress/"
"""The start of the name of a column with the answers to the clips under a condition, such as rain."""
NO_CRY_PREFIX = "no_cry/"
"""The start of the name of a column that marks the clips in which no cry is found under that condition."""
NO_CRY_SHARE = "no_cry_share"
"""In an evaluation, a column with the share of the clips that got no answer, and so have no row."""
FEATURE_PREFIX = "feature "
"""The start of the name of the shortcut that is a table's most telling measure."""
COLUMN_PREFIX = "column "
"""The start of the name of a shortcut that is a column which describes the recording."""
WHOLE_NUMBERS_PREFIX = "whole numbers "
"""The start of the name of the shortcut that is a table's most telling feature of whole numbers."""
OTHER_COLUMN_PREFIX = "other column "
"""The start of the name of a shortcut that is a column of unknown meaning."""


def make_predictions_table(
    clips: pd.DataFrame, part: str | np.ndarray, answers: pd.DataFrame, columns: Sequence[str]
) -> pd.DataFrame:
    """`answers` has a row for each clip. Any of the `columns` that it lacks, a class that its fit never saw, gets 0."""
    answers = answers.set_axis(clips.index)
    rows = clips.filter(["clip", "file", "subject", "group", "outer_group"]).assign(
        part=part, fold=clips["fold"].astype("Int64"), label=clips["label"], predicted=answers["label"]
    )
    rows["fold"] = rows["fold"].where(rows["part"] == "cv")
    return rows.join(
        [
            answers.reindex(columns=list(columns), fill_value=0.0),
            clips.filter(regex=f"^({SHORTCUT_PREFIX}|{METADATA_PREFIX})"),
        ]
    )


def classes_of(predictions: pd.DataFrame) -> list[str]:
    return [column.removeprefix("p_") for column in predictions.columns if column.startswith("p_")]


def part_of(predictions: pd.DataFrame, part: str) -> pd.DataFrame:
    return predictions[predictions["part"] == part]


def matched_test_of(predictions: pd.DataFrame) -> pd.DataFrame:
    """Gives the table with the answers of the matched test in the place of its own. It is empty without that test."""
    matched = predictions.filter(regex=f"^{MATCHED_PREFIX}").rename(
        columns=lambda name: name.removeprefix(MATCHED_PREFIX)
    )
    if "predicted" not in matched:
        return predictions[:0]
    others = predictions.drop(
        columns=predictions.filter(regex=f"^({MATCHED_PREFIX}|{SHORTCUT_PREFIX}|{STRESS_PREFIX})").columns
    )
    return others.assign(**matched).dropna(subset="predicted")
