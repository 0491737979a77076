"""The clinical columns that `--covariates` names: finding them, checking them, and telling numbers from categories."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, split_words
from cry_experiments.config import Config
from cry_experiments.data.labels import is_numeric, parse_numbers
from cry_experiments.data.manifest import Manifest
from cry_experiments.data.metadata import check_column_names, get_metadata, holds_codes
from cry_experiments.data.tables.columns import find_role
from feature_store.errors import InputError

MAX_CODES = 6
"""A column with no more different values than this may be categories, although most of them look like numbers."""
_ID_WORDS = {"id", "ids", "idx", "uid", "uuid", "mrn"}


def annotate_with_numbers(manifest: Manifest, names: Collection[str]) -> Manifest:
    """Copy the named columns of a table's numbers to its clips. A wide table has only its whole numbers there."""
    wanted = set(map(casefold, names)) - set(manifest.clips)
    columns = {}
    for index, name in enumerate(manifest.feature_names):
        if casefold(name) in wanted:
            values = manifest.features[manifest.clips["position"].to_numpy(), index]
            columns[casefold(name)] = [f"{value:.7g}" if np.isfinite(value) else "" for value in values]
    return replace(manifest, clips=manifest.clips.assign(**columns))


def parse_covariates(clips: pd.DataFrame, config: Config) -> pd.DataFrame:
    """Return a column of floats or of text for each covariate, with NaN in its gaps. Refuse one that is unfit."""
    for name in config.covariates:
        role = find_role(name, config.label)
        if casefold(name) == casefold(config.label):
            raise _unfit(name, "is the label")
        if role in ("subject", "file", "name") or split_words(name) & _ID_WORDS:
            raise _unfit(name, "is an id, which says nothing of an unseen infant")
        if role:
            raise _unfit(name, f"is taken for the {role} by its name", "Rename the column, or leave it out.")

    metadata = get_metadata(clips)
    names = check_column_names(clips, config.covariates, "--covariates")
    return pd.DataFrame({name: _parse_column(metadata[name], clips) for name in names}, clips.index)


def require_no_features(covariates: Collection[str], features: Collection[str]) -> None:
    """Refuse a covariate that a stored model takes for a feature of the sound."""
    folded = set(map(casefold, features))
    for name in covariates:
        if casefold(name) in folded:
            raise _unfit(name, "is a feature of the stored model", f"Train that again, with --ignore-columns {name}.")


def _parse_column(column: pd.Series, clips: pd.DataFrame) -> pd.Series:
    name = str(column.name)
    texts = column.where(column != "")
    numbers = parse_numbers(texts)
    if holds_codes(name):
        values = texts.replace(r"^(\d+)[.,]0$", r"\1", regex=True)  # pandas saves 1 as 1.0 if its column has gaps
    else:
        values = numbers if numbers.count() == texts.count() else texts
    if values.nunique() < 2:
        raise _unfit(name, "has the same value for every clip, or none")
    if _restates_label(values, clips["label"]):
        raise _unfit(name, "only restates the label")

    if is_numeric(values) or values.nunique() <= MAX_CODES:
        return values
    if numbers.count() > texts.count() / 2 and not holds_codes(name):
        others = abbreviate(map(repr, texts[numbers.isna()].dropna().unique()))
        raise _unfit(name, f"holds numbers, but also {others}", "Write plain numbers, and leave unknown ones empty.")
    subjects = clips["subject"].where(clips["subject"] != "", clips["clip"])
    if values.nunique() > subjects.nunique() / 2:
        if holds_codes(name):
            raise _unfit(name, f"has {values.nunique():,} different codes, which few subjects share")
        problem = f"has {values.nunique():,} different texts, as ids, dates and notes do"
        raise _unfit(name, problem, "Turn it into numbers or a few categories, or leave it out.")
    return values


def _restates_label(values: pd.Series, labels: pd.Series) -> bool:
    """Return whether the column is the label under other names, or in another unit."""
    labels = labels[values.notna()]
    values = values.dropna()
    if labels.nunique() < 2:
        return False
    if is_numeric(labels):
        return is_numeric(values) and abs(values.corr(labels)) > 0.9999
    return np.array_equal(pd.factorize(values)[0], pd.factorize(labels)[0])


def _unfit(name: str, problem: str, advice: str = "Leave it out.") -> InputError:
    return InputError(f"--covariates: `{name}` {problem}. {advice}")
