"""The table of predictions, which a run logs as `predictions.parquet`. It has a row for each clip that was answered.

    clip, file          The clip's name and, if it is a segment, that of its recording
    subject, group      Its infant, and the group that stays on one side of a split
    outer_group         Its site, if `--group` held out whole sites
    unit                `subject` if the label belongs to the infant, and otherwise `clip`
    part, fold          One of `PARTS` and, in the part `cv`, the fold that held it out
    label, predicted    The truth and the answer
    p_<class>           The probability of each class

A regression adds `baseline`, the training mean. Screening adds `positive`, and perhaps `threshold`. Further columns are
known by the prefixes below.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from cry_experiments.data.labels import UNIT
from cry_experiments.data.metadata import METADATA_PREFIX

PARTS = ("cv", "test", "train", "validation")
NO_CRY_SHARE = "no_cry_share"
"""In an evaluation, a column with the share of the clips that got no answer, and so have no row.

Like the next two, it has one value for many rows. It is a column because every score comes from this table alone.
"""
SUBJECT_TEMPERATURE = "subject_temperature"
"""In the rows that a stored model answered, a column with the temperature that calibrates a subject's probabilities."""
SUBJECT_THRESHOLD = "subject_threshold"
"""A column with the threshold for a subject's probability, at that temperature if the row has one."""
CLIP_COUNT = "clips"
"""In a table that is pooled by subject, a column with each subject's number of clips."""
COVARIATES = "covariates"
"""In a run with `--covariates`, a column with their names."""

# Prefixes of columns.
COVARIATES_PREFIX = "covariates/"
"""The answers of the covariates alone."""
COMBINED_PREFIX = "combined/"
"""The answers of the covariates and the sound together."""
TRAINING_SHARE_PREFIX = "training_share/"
"""In an evaluation, a class's share among the subjects that the model was trained on."""
SHORTCUT_PREFIX = "shortcut/"
"""The answers of a shortcut."""
MATCHED_PREFIX = "matched/"
"""The columns of the test under matched recording conditions."""
STRESS_PREFIX = "stress/"
"""The answers to the clips under a stress condition, such as rain."""
NO_CRY_PREFIX = "no_cry/"
"""Whether no cry is found in the clip under that condition."""

# Prefixes of a shortcut's name, which say what kind it is. A whole column's name is, say, `shortcut/column site`.
FEATURE_PREFIX = "feature "
"""A table's most predictive feature."""
WHOLE_NUMBERS_PREFIX = "whole numbers "
"""A table's most predictive feature of whole numbers."""
COLUMN_PREFIX = "column "
"""A column that describes the recording."""
OTHER_COLUMN_PREFIX = "other column "
"""A column of unknown meaning."""


def make_predictions_table(
    clips: pd.DataFrame, part: str | np.ndarray, answers: pd.DataFrame, columns: Sequence[str]
) -> pd.DataFrame:
    """Return the table of predictions for these clips, from a row of `answers` for each.

    `columns` names the probabilities. One that `answers` lacks, of a class that its fit never saw, is filled with 0.
    """
    answers = answers.set_axis(clips.index)
    table = clips.filter(["clip", "file", "subject", "group", "outer_group", UNIT]).assign(
        part=part, fold=clips["fold"].astype("Int64"), label=clips["label"], predicted=answers["label"]
    )
    table["fold"] = table["fold"].where(table["part"] == "cv")

    probabilities = answers.reindex(columns=list(columns), fill_value=0.0)
    return table.join([probabilities, select_prefixed(clips, SHORTCUT_PREFIX, METADATA_PREFIX)])


def classes_of(predictions: pd.DataFrame) -> list[str]:
    """Return the classes that the table has probabilities for. A regression has none."""
    return [column.removeprefix("p_") for column in predictions.columns if column.startswith("p_")]


def training_shares_of(predictions: pd.DataFrame) -> pd.Series:
    """Return each class's share in the training of an evaluated model. It is empty where that isn't recorded."""
    shares = select_prefixed(predictions, TRAINING_SHARE_PREFIX).iloc[0]
    return shares.rename(lambda name: name.removeprefix(TRAINING_SHARE_PREFIX))


def part_of(predictions: pd.DataFrame, part: str) -> pd.DataFrame:
    """Return the rows of one of the `PARTS`."""
    return predictions[predictions["part"] == part]


def matched_test_of(predictions: pd.DataFrame) -> pd.DataFrame:
    """Return the table with the matched test's answers in place of the model's. It is empty without that test."""
    matched = select_prefixed(predictions, MATCHED_PREFIX)
    matched = matched.rename(columns=lambda name: name.removeprefix(MATCHED_PREFIX))
    if "predicted" not in matched:
        return predictions[:0]

    replaced = select_prefixed(predictions, MATCHED_PREFIX, SHORTCUT_PREFIX, STRESS_PREFIX)
    return predictions.drop(columns=replaced.columns).assign(**matched).dropna(subset="predicted")


def select_prefixed(table: pd.DataFrame, *prefixes: str) -> pd.DataFrame:
    """Return the columns whose names start with any of the prefixes."""
    return table.filter(regex=f"^({'|'.join(prefixes)})")
