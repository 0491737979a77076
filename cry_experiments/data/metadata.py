"""A corpus's other columns: those that describe a recording, and those that describe a subject."""

import re
from collections.abc import Collection

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, is_blank, split_words
from cry_experiments.config import Config
from cry_experiments.data.groups import subject_key
from feature_store.errors import InputError, unknown_name_error

METADATA_PREFIX = "metadata/"
"""In a table of clips, the start of the name of each of the corpus's other columns."""

_OF_A_RECORDING = re.compile(
    r"(site|hospital|clinic|cent(er|re)|institution|department|ward|room|unit|bed|cot|incubator|lab|location|place"
    r"|setting|environment|venue|city|town|region|country|device|mic|microphone|recorder|phone|smartphone|equipment"
    r"|hardware|manufacturer|brand|model|gain|distance|channel|app|platform|os|version|codec|format|bitrate"
    r"|samplerate|sampling|visit|session|shift|season|date|datetime|timestamp|time|hour|day|weekday|month|year"
    r"|recorded|uploaded|created|collected|operator|nurse|examiner|collector|recordist|batch|wave|source|origin"
    r"|dataset|database|corpus|cohort|study)(id|no|name|code|type)?"
)
_OF_A_SUBJECT = {"sex", "gender", "dob", "birth", "birthdate", "birthweight", "born", "gestation", "gestational"}
_OF_THE_INFANT_OR_LABEL = _OF_A_SUBJECT | {"age", "life", "old", "label", "class", "target", "reason"}
PLACES = r"site|hospital|clinic|cent(er|re)|ward|room|location|device|microphone|recorder"
_RUN_TOGETHER = re.compile(rf"(recording|{PLACES})(model|brand|number|date|time)?(id|name|code|type)?s?$")
"""Headers arrive in lower case, so `RecordingSite` is one word."""
AUDIO_CONFOUND_PREFIX = "confound: "
"""In an exported table, the start of the name of a column with the answers of a confound of its audio."""


def describes_a_recording(name: str) -> bool:
    words = split_words(name)
    if name.startswith(AUDIO_CONFOUND_PREFIX) or any(map(_RUN_TOGETHER.search, words - {"recording"})):
        return True
    return any(map(_OF_A_RECORDING.fullmatch, words)) and not words & _OF_THE_INFANT_OR_LABEL


def get_metadata(clips: pd.DataFrame) -> pd.DataFrame:
    """Gives the corpus's other columns, under their own names."""
    return clips.filter(regex=f"^{METADATA_PREFIX}").rename(columns=lambda name: name.removeprefix(METADATA_PREFIX))


def named_columns(clips: pd.DataFrame, names: Collection[str], option: str) -> list[str]:
    """Gives the columns that an option names, and refuses a name that the corpus doesn't have."""
    columns, names = get_metadata(clips).columns, [casefold(name) for name in names]
    if strange := [name for name in names if name not in columns]:
        raise unknown_name_error(f"column for {option}", strange[0], columns)
    return names


def find_possible_confounds(clips: pd.DataFrame, label: str, named: Collection[str]) -> pd.DataFrame:
    """Gives the columns that are `named`, and those whose names say that they describe the recording."""
    columns, named = get_metadata(clips), named_columns(clips, named, "--confounds")
    describing = [
        name for name in columns if describes_a_recording(name) and not split_words(label) <= split_words(name)
    ]
    return columns[[name for name in columns if name in named or name in describing]].map(casefold)


def with_outer_groups(clips: pd.DataFrame, column: str) -> pd.DataFrame:
    """Adds `outer_group`, the value of the column whose values are held out whole."""
    columns = get_metadata(clips).assign(subject=clips["subject"])
    if (name := casefold(column)) not in columns:
        raise unknown_name_error("column for --group", column, columns)
    values = columns[name]
    if len(blank := clips["clip"][values == ""]):
        raise InputError(f"--group {column} needs a value for every clip, and these have none: {abbreviate(blank)}.")
    return clips.assign(outer_group=values.map(subject_key))


def without_features(clips: pd.DataFrame, features: Collection[str], config: Config) -> pd.DataFrame:
    """Drops the columns that turned out to be a table's features, unless the user has named them."""
    named = {casefold(name) for name in (*config.use_columns, *config.confounds, *config.log_columns)}
    return clips.drop(
        columns=[METADATA_PREFIX + name for name in set(map(casefold, features)) - named], errors="ignore"
    )


def trait_notes(clips: pd.DataFrame, label: str) -> list[str]:
    """Says where the clips of one subject disagree on something that can't change, such as its sex."""
    clips = clips[clips["subject"] != ""]
    notes, subjects = [], clips["subject"].map(subject_key)
    for name, values in get_metadata(clips).assign(**{casefold(label): clips["label"]}).items():
        if split_words(name) & _OF_A_SUBJECT and not split_words(name) & {"since", "after", "from"}:
            several = values.replace("", None).groupby(subjects).transform("nunique") > 1
            if names := sorted(set(clips["subject"][several])):
                notes.append(
                    f"The clips of {count_noun(len(names), 'subject')} disagree on `{name}`: {abbreviate(names)}. "
                    "Such an id may stand for several infants, or the column may be wrong."
                )
    return notes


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
        METADATA_PREFIX + name: values if name in asked else _shareable(name, values, subjects)
        for name, values in get_metadata(clips).items()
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
