"""Which of a corpus's other columns may go to a tracking store: categories and measures, but no identifier."""

import re
from collections.abc import Collection

import pandas as pd

from cry_experiments.common.text import is_blank
from cry_experiments.data.metadata import METADATA, PLACES, metadata_of, named_columns

RARE = "(rare)"
"""Stands for a value that only one subject has."""
_MOST_WORDS, _MOST_CHARACTERS = 3, 30
_MOST_YEARS, _FEWEST_TO_TELL_AN_ID = 10, 12
_CODE = re.compile(r"\d{5}|\d\D+\d|\d{4}.*[^\d.,]|[^\d.,].*\d{4}|@|://|\\|/.*/|\.[a-z]\w{2,3}$")
"""As in postcodes, dates, record numbers, addresses and paths."""
_RANGE = re.compile(r"\D{0,3}\d{1,2}(\.\d)? ?(-|–|to) ?\d{1,2}(\.\d)?\D*")
_SENTENCE = re.compile(r"[!?;:]|\w{3}[.,]( |$)")
_OF_A_PERSON = re.compile(
    r"name|initials|^dob|dob$|birth(date|day)|dateofbirth|^born|address|mail|mrn|sha\d|(path|file)$"
    r"|nurse|operator|examiner|(?<=.)(?<!micro)(?<!smart)phone|phone(no|number)"
)
"""A second guard. A nurse's name or a short record number looks like any category or measure, but for its heading."""


def shareable_metadata(clips: pd.DataFrame, asked: Collection[str] = ()) -> pd.DataFrame:
    """Gives the columns that may be logged, with rare values masked and large numbers rounded. `asked` go whole."""
    asked, subjects = named_columns(clips, asked, "--log-columns"), clips["group"]
    columns = {
        METADATA + name: values if name in asked else _shareable(name, values, subjects)
        for name, values in metadata_of(clips).items()
    }
    return pd.DataFrame({name: values for name, values in columns.items() if values is not None}, clips.index)


def _shareable(name: str, values: pd.Series, subjects: pd.Series) -> pd.Series | None:
    if _OF_A_PERSON.search(re.sub(rf"({PLACES})name", "", "".join(filter(str.isalnum, name)))):
        return None
    filled = values[~values.map(is_blank)]
    numbers = pd.to_numeric(filled.str.replace(",", "."), errors="coerce").astype(float)
    if numbers.notna().all():
        return _as_a_measure(values, numbers, subjects[filled.index])
    return _as_a_category(values, filled, subjects[filled.index])


def _as_a_measure(values: pd.Series, numbers: pd.Series, subjects: pd.Series) -> pd.Series | None:
    """Rounds them, as a birth weight may be a postcode, and a decimal a place's latitude."""
    if (numbers.abs() >= 10_000).any() or values.str.fullmatch(r"0\d{2,}").any():
        return None
    if numbers.between(1990, 2100).all() and numbers.max() - numbers.min() <= _MOST_YEARS:
        return values
    if _are_case_numbers(numbers, subjects):
        return None
    rounded = numbers.map(lambda number: float(f"{number:.{2 if abs(number) >= 1000 else 3}g}"))
    return values.mask(values.index.isin(numbers.index[rounded != numbers]), rounded.map("{:g}".format))


def _are_case_numbers(numbers: pd.Series, subjects: pd.Series) -> bool:
    """Whether each subject has its own number of three digits, and they nearly follow one another."""
    count = subjects.nunique()
    one_each = count >= _FEWEST_TO_TELL_AN_ID and numbers.nunique() == count and (numbers % 1 == 0).all()
    return bool(one_each and numbers.between(100, 999).all() and numbers.max() - numbers.min() < 2 * count)


def _as_a_category(values: pd.Series, filled: pd.Series, subjects: pd.Series) -> pd.Series | None:
    """A category is a few words that several subjects share."""
    is_rare = subjects.groupby(filled).transform("nunique") < 2
    if is_rare.mean() > 0.25 or not all(map(_is_a_plain_term, filled.unique())):
        return None
    return values.mask(values.index.isin(is_rare.index[is_rare]), RARE)


def _is_a_plain_term(text: str) -> bool:
    is_short = len(text.split()) <= _MOST_WORDS and len(text) <= _MOST_CHARACTERS
    is_a_number = re.fullmatch(r"-?\d{1,3}([.,]\d+)?", text) or _RANGE.fullmatch(text)
    return is_short and bool(is_a_number or not (_CODE.search(text) or _SENTENCE.search(text)))
