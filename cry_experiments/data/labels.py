"""Whether a corpus's labels are classes or numbers."""

import re

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold
from cry_experiments.config import Config
from feature_store.errors import InputError

_MOST_NUMBERED_CLASSES = 10
_MOST_FRACTIONAL_CLASSES = 5


def is_numeric(labels: pd.Series) -> bool:
    return bool(labels.dtype.kind == "f")


def label_keys(labels: pd.Series) -> pd.Series:
    """Gives text that is equal for equal labels, however they were typed."""
    return labels.astype("str").map(casefold)


def classes_or_all(labels: pd.Series) -> pd.Series:
    """Gives the classes. Numeric labels are all of one."""
    return pd.Series("all", labels.index, name="label") if is_numeric(labels) else labels


def as_numbers_if_meant(clips: pd.DataFrame, config: Config) -> tuple[pd.Series, list[str]]:
    """Gives the labels, as floats if they are many numbers or `--task` says so, and a note where that was a guess."""
    texts = clips["label"]
    plain = texts.map(casefold).str.replace("−", "-").str.replace(",", ".")
    numbers = pd.to_numeric(plain, errors="coerce").astype(float).where(np.isfinite)
    most = _MOST_NUMBERED_CLASSES if (numbers.dropna() % 1 == 0).all() else _MOST_FRACTIONAL_CLASSES
    many = numbers.nunique() > most and numbers.count() > len(numbers) / 2 and not (config.classes or config.positive)
    if config.task == "classification" or not (config.task or many):
        is_scale = not config.task and numbers.notna().all() and numbers.nunique() > 2
        return texts, ["The labels are taken as classes. If they are a scale, add --task regression."] * bool(is_scale)
    if numbers.isna().any():
        wrong = clips[numbers.isna()]
        raise InputError(
            f"`{config.label}` should hold plain numbers: {abbreviate(wrong['clip'] + ' has ' + wrong['label'].map(repr))}. "
            "Correct them, or leave them empty. If the labels are classes, add --task classification."
        )
    commas = texts[texts.str.contains(",", regex=False)]
    if len(commas) and (
        texts.str.contains(".", regex=False).any() or all(re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", own) for own in commas)
    ):
        raise InputError(
            f"The label '{commas.iloc[0]}' may have a thousands separator. Write them with decimal points."
        )
    note = f"`{config.label}` has {numbers.nunique():,} different numbers, so this is regression. See --task."
    return numbers, [] if config.task else [note]
