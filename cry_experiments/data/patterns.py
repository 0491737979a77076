"""Labels and subjects in file names: taking them by a pattern, and suggesting patterns."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath

import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from feature_store.errors import InputError

_MOST_SUGGESTIONS, _MOST_CLASSES, _NAMES_TO_TRY = 3, 20, 2000


def take_from_names(names: pd.Series, pattern: str, role: str) -> list[str]:
    """Gives each name's `label` or `subject`, which is the pattern's first group."""
    if (names == "").any():
        raise InputError(
            f"--{role}-pattern needs names, and {count_noun(int((names == '').sum()), 'row')} have no names. "
            f"Give the table a `name` or a `{role}` column. openSMILE names a row with its option -instname."
        )
    values = [_group(name, pattern) for name in names]
    if missed := [name for name, value in zip(names, values, strict=True) if not value]:
        raise InputError(
            f"--{role}-pattern '{pattern}' finds no {role} in {count_noun(len(missed), 'name')}: {abbreviate(missed)}."
        )
    return values


def suggest_label_patterns(names: pd.Series) -> str:
    """Gives a line for each pattern that parts the names into a few classes, the fewest first."""
    found = [(pattern, values) for pattern, values in _readings(names) if values.nunique() <= _MOST_CLASSES]
    return _lines("label", sorted(found, key=lambda reading: (_numbered(reading[1]), reading[1].nunique())))


def suggest_subject_patterns(names: pd.Series, labels: pd.Series) -> str:
    """Gives a line for each pattern that may hold the subject. Bare numbers come last, as they may count clips."""
    found = [
        (pattern, values)
        for pattern, values in _readings(names)
        if values.nunique() >= 3 and values.groupby(labels.to_numpy()[values.index]).nunique().max() > 1
    ]
    return _lines("subject", sorted(found, key=lambda reading: (_numbered(reading[1]), -reading[1].nunique())))


def _group(name: str, pattern: str) -> str:
    match = re.search(pattern, name if "/" in pattern else PurePosixPath(name).name)
    return (match and match[1]) or ""


def _candidates() -> Iterator[str]:
    yield from (r"^([A-Za-z]+[_-]?\d+)[_ .-]", r"^([^_]+)_", r"^([^-]+)-", r"^(\d+)[^\d.]", r"([^/]+)/[^/]+$")
    yield from (r"^([A-Za-z]+)", r"_([A-Za-z]+)", r"-([A-Za-z]+)")
    for separator in "_- ":
        for before in range(1, 5):
            yield from (
                f"^{f'[^{separator}]+{separator}' * before}({part})" for part in (f"[^{separator}.]+", "[A-Za-z]+")
            )
    yield from (r"([A-Za-z]+)\d*\.\w+$", r"\d([A-Z])")


def _readings(names: pd.Series) -> Iterator[tuple[str, pd.Series]]:
    """Each different way in which a pattern groups all of the names."""
    names, seen = names.reset_index(drop=True)[:: 1 + len(names) // _NAMES_TO_TRY], set()
    for pattern in _candidates():
        values = names.map(lambda name: _group(name, pattern))  # noqa: B023
        grouping = pd.factorize(values)[0].tobytes()
        if values.all() and 2 <= values.nunique() <= len(names) / 2 and grouping not in seen:
            seen.add(grouping)
            yield pattern, values


def _numbered(values: pd.Series) -> bool:
    """Whether they are numbers, or the same letter or two in front of a number."""
    return bool(values.str.fullmatch(r"[^\W\d]?\d+").all())


def _lines(role: str, readings: list[tuple[str, pd.Series]]) -> str:
    return "".join(
        f"\n      --{role}-pattern '{pattern}' gives {abbreviate(sorted(set(values)))}"
        for pattern, values in readings[:_MOST_SUGGESTIONS]
    )
