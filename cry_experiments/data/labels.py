"""Decides whether a corpus's labels are classes or numbers, and treats both kinds alike where that is needed."""

import re
from typing import Literal

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, sorted_names
from cry_experiments.config import Config
from feature_store.errors import InputError

Unit = Literal["subject", "clip"]
"""What a label belongs to, and so what is counted in training and in the scores."""
UNIT = "unit"
"""The column that says so, in a corpus's folds and in a table of predictions."""

# With more different numbers than these, the labels are taken for a scale.
_MAX_WHOLE_NUMBER_CLASSES = 10
_MAX_FRACTIONAL_CLASSES = 5


def is_numeric(labels: pd.Series) -> bool:
    """Return whether the labels are the targets of a regression. Classes are always text."""
    return bool(labels.dtype.kind == "f")


def find_unit(clips: pd.DataFrame) -> Unit:
    """Return `subject` if every clip has a subject and each subject has one label, as with a diagnosis."""
    has_one_label = clips.groupby("subject")["label"].nunique() == 1
    return "subject" if clips["subject"].all() and has_one_label.all() else "clip"


def list_classes(labels: pd.Series) -> list[str]:
    """Return the classes in order. Numeric labels have none."""
    return [] if is_numeric(labels) else sorted_names(labels)


def label_keys(labels: pd.Series) -> pd.Series:
    """Return text that is equal for equal labels, however they were typed."""
    return labels.astype("str").map(casefold)


def classes_or_all(labels: pd.Series) -> pd.Series:
    """Return each clip's class. Numeric labels are all of one class, called `all`."""
    return pd.Series("all", labels.index, name="label") if is_numeric(labels) else labels


def parse_numbers(texts: pd.Series) -> pd.Series:
    """Return the numbers in a column of text, and NaN for any other cell."""
    plain = texts.str.replace("−", "-").str.replace(",", ".")
    return pd.to_numeric(plain, errors="coerce").astype(float).where(np.isfinite)


def parse_labels(clips: pd.DataFrame, config: Config) -> tuple[pd.Series, list[str]]:
    """Return the labels, and a note if their kind was a guess.

    They become floats if `--task` says so, or if they are many different numbers. Otherwise they stay text.
    """
    texts = clips["label"]
    numbers = parse_numbers(texts.map(casefold))

    if config.task == "classification":
        return texts, []
    if config.task == "regression":
        _check_numbers(clips, numbers, config.label)
        return numbers, []

    if _are_many_numbers(numbers) and not (config.classes or config.positive):
        _check_numbers(clips, numbers, config.label)
        note = f"`{config.label}` has {numbers.nunique():,} different numbers, so this is regression. See --task."
        return numbers, [note]
    if numbers.notna().all() and numbers.nunique() > 2:
        return texts, ["The labels are taken as classes. If they are a scale, add --task regression."]
    return texts, []


def _are_many_numbers(numbers: pd.Series) -> bool:
    are_whole = (numbers.dropna() % 1 == 0).all()
    max_classes = _MAX_WHOLE_NUMBER_CLASSES if are_whole else _MAX_FRACTIONAL_CLASSES
    return bool(numbers.nunique() > max_classes and numbers.count() > len(numbers) / 2)


def _check_numbers(clips: pd.DataFrame, numbers: pd.Series, label: str) -> None:
    if numbers.isna().any():
        wrong = clips[numbers.isna()]
        examples = abbreviate(wrong["clip"] + " has " + wrong["label"].map(repr))
        raise InputError(
            f"`{label}` should hold plain numbers: {examples}. "
            "Correct them, or leave them empty. If the labels are classes, add --task classification."
        )

    with_comma = [text for text in clips["label"] if "," in text]
    has_points = any("." in text for text in clips["label"])
    could_be_thousands = all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", text) for text in with_comma)
    if with_comma and (has_points or could_be_thousands):
        raise InputError(f"The label '{with_comma[0]}' may have a thousands separator. Write them with decimal points.")
