"""The table of predictions: one row for each clip that a predictor answered."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

PARTS = ("cv", "test", "train", "validation")
SHORTCUT = "shortcut/"
"""The start of the name of a column with the answers of a shortcut."""
ANY_FEATURE = "feature "
"""The start of the name of the shortcut that is a table's most telling measure."""


def prediction_rows(
    clips: pd.DataFrame, part: str | np.ndarray, probabilities: np.ndarray, known: Sequence[str], classes: Sequence[str]
) -> pd.DataFrame:
    """`probabilities` has a column for each class `known` to the predictor. The corpus's other `classes` get 0."""
    by_class = pd.DataFrame(probabilities, clips.index, list(known)).reindex(columns=classes, fill_value=0.0)
    rows = clips.filter(["clip", "file", "subject", "group"]).assign(
        part=part,
        fold=clips["fold"].astype("Int64"),
        label=clips["label"],
        predicted=np.asarray(known)[probabilities.argmax(axis=1)],
    )
    rows["fold"] = rows["fold"].where(rows["part"] == "cv")
    return rows.join([by_class.add_prefix("p_"), clips.filter(regex=f"^{SHORTCUT}")])


def classes_of(predictions: pd.DataFrame) -> list[str]:
    return [column.removeprefix("p_") for column in predictions.columns if column.startswith("p_")]


def part_of(predictions: pd.DataFrame, part: str) -> pd.DataFrame:
    return predictions[predictions["part"] == part]


def by_recording(segments: pd.DataFrame) -> pd.DataFrame:
    """A row for each file whose segments have one label, with the mean of their probabilities."""
    segments = segments[segments.groupby("file")["label"].transform("nunique") == 1]
    classes = classes_of(segments)
    columns = [f"p_{name}" for name in classes]
    grouped = segments.groupby(["file", "label"], as_index=False)
    rows = grouped.agg(dict.fromkeys(["subject", "group", "fold"], "first") | dict.fromkeys(columns, "mean"))
    return rows.assign(predicted=np.asarray(classes)[rows[columns].to_numpy().argmax(axis=1)])
