"""A corpus's metadata: its columns beside the label and the subject.

Some describe the recording, and may be confounds. Some describe the subject. Only categories and measures may go to
a tracking store, and never an identifier.
"""

import re
from collections.abc import Collection

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, is_blank, split_words
from cry_experiments.data.groups import subject_key
from feature_store.errors import InputError, unknown_name_error

METADATA_PREFIX = "metadata/"
"""In a table of clips, the start of the name of each column of metadata."""
AUDIO_CONFOUND_PREFIX = "confound: "
"""In an exported table, the start of the name of a column with the answers of a confound of its audio."""

_RECORDING_WORD = re.compile(
    r"(site|hospital|clinic|cent(er|re)|institution|department|ward|room|unit|bed|cot|incubator|lab|location|place"
    r"|setting|environment|venue|city|town|region|country|device|mic|microphone|recorder|phone|smartphone|equipment"
    r"|hardware|manufacturer|brand|model|gain|distance|channel|app|platform|os|version|codec|format|bitrate"
    r"|samplerate|sampling|visit|session|shift|season|date|datetime|timestamp|time|hour|day|weekday|month|year"
    r"|recorded|uploaded|created|collected|operator|nurse|examiner|collector|recordist|batch|wave|source|origin"
    r"|dataset|database|corpus|cohort|study)(id|no|name|code|type)?"
)
_TRAIT_WORDS = {"sex", "gender", "dob", "birth", "birthdate", "birthweight", "born", "gestation", "gestational"}
_SUBJECT_OR_LABEL_WORDS = _TRAIT_WORDS | {"age", "life", "old", "label", "class", "target", "reason"}
_PLACES = r"site|hospital|clinic|cent(er|re)|ward|room|location|device|microphone|recorder"
_RECORDING_COMPOUND = re.compile(rf"(recording|{_PLACES})(model|brand|number|date|time)?(id|name|code|type)?s?$")
"""Headers arrive in lower case, so `RecordingSite` is one word."""
_CODED_THINGS = (
    rf"{_PLACES}|institution|unit|bed|incubator|region|country|mic|phone|family|household|cohort|study|batch"
)
_CODED_COLUMN = re.compile(
    rf"(recording|study|birth)? ?({_CODED_THINGS}) ?(id|no|nr|number|code|type|model)?|.* (id|code)"
)


def get_metadata(clips: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of metadata, without their prefix."""
    return clips.filter(regex=f"^{METADATA_PREFIX}").rename(columns=lambda name: name.removeprefix(METADATA_PREFIX))


def check_column_names(clips: pd.DataFrame, names: Collection[str], option: str) -> list[str]:
    """Return the columns of metadata that an option names, and refuse a name that the corpus doesn't have."""
    columns = get_metadata(clips).columns
    wanted = [casefold(name) for name in names]
    for name in wanted:
        if name not in columns:
            raise unknown_name_error(f"column for {option}", name, columns)
    return wanted


def describes_a_recording(name: str) -> bool:
    """Return whether a column's name says that it is about where, when or how a recording was made."""
    words = split_words(name)
    if name.startswith(AUDIO_CONFOUND_PREFIX) or any(map(_RECORDING_COMPOUND.search, words - {"recording"})):
        return True
    return any(map(_RECORDING_WORD.fullmatch, words)) and not words & _SUBJECT_OR_LABEL_WORDS


def holds_codes(name: str) -> bool:
    """Return whether a column's name says that its numbers are only names, as those of sites are."""
    return bool(_CODED_COLUMN.fullmatch(" ".join(re.findall(r"[^\W_]+", casefold(name)))))


def find_possible_confounds(clips: pd.DataFrame, label: str, named: Collection[str]) -> pd.DataFrame:
    """Return the columns that are `named`, and those whose names say that they describe the recording."""
    metadata = get_metadata(clips)
    named = check_column_names(clips, named, "--confounds")
    guessed = [name for name in metadata if describes_a_recording(name) and not split_words(label) <= split_words(name)]
    return metadata[[name for name in metadata if name in named or name in guessed]].map(casefold)


def add_outer_groups(clips: pd.DataFrame, column: str) -> pd.DataFrame:
    """Add `outer_group`, from the column that `--group` names. Each of its values is held out whole."""
    columns = get_metadata(clips).assign(subject=clips["subject"])
    if casefold(column) not in columns:
        raise unknown_name_error("column for --group", column, columns)
    values = columns[casefold(column)]
    blank = clips["clip"][values == ""]
    if len(blank):
        raise InputError(f"--group {column} needs a value for every clip, and these have none: {abbreviate(blank)}.")
    return clips.assign(outer_group=values.map(subject_key))


def drop_feature_columns(clips: pd.DataFrame, features: Collection[str], keep: Collection[str]) -> pd.DataFrame:
    """Drop the metadata that turned out to be a table's features, but for the columns to `keep`."""
    names = set(map(casefold, features)) - set(map(casefold, keep))
    return clips.drop(columns=[METADATA_PREFIX + name for name in names], errors="ignore")


def describe_trait_conflicts(clips: pd.DataFrame, label: str) -> list[str]:
    """Return a note for each trait that can't change, such as sex, on which the clips of one subject disagree."""
    clips = clips[clips["subject"] != ""]
    subjects = clips["subject"].map(subject_key)
    columns = get_metadata(clips).assign(**{casefold(label): clips["label"]})

    notes: list[str] = []
    for name, values in columns.items():
        words = split_words(name)
        if not words & _TRAIT_WORDS or words & {"since", "after", "from"}:
            continue
        disagrees = values.replace("", None).groupby(subjects).transform("nunique") > 1
        if ids := sorted(set(clips["subject"][disagrees])):
            notes.append(
                f"The clips of {count_noun(len(ids), 'subject')} disagree on `{name}`: {abbreviate(ids)}. "
                "Such an id may stand for several infants, or the column may be wrong."
            )
    return notes


# What may go to a tracking store

WITHHELD = "(withheld)"
"""In the manifest that a run logs, it fills a column that may not be logged."""
_RARE = "(rare)"
"""Stands for a value that only one subject has."""
_MAX_CATEGORY_WORDS = 3
_MAX_CATEGORY_CHARACTERS = 30
_MAX_SPAN_OF_YEARS = 10
_MIN_SUBJECTS_FOR_CASE_NUMBERS = 12
_CODE = re.compile(r"\d{5}|\d\D+\d|\d{4}.*[^\d.,]|[^\d.,].*\d{4}|@|://|\\|/.*/|\.[a-z]\w{2,3}$")
"""Matches postcodes, dates, record numbers, addresses and paths."""
_SMALL_NUMBER = re.compile(r"-?\d{1,3}([.,]\d+)?")
_RANGE = re.compile(r"\D{0,3}\d{1,2}(\.\d)? ?(-|–|to) ?\d{1,2}(\.\d)?\D*")
_SENTENCE = re.compile(r"[!?;:]|\w{3}[.,]( |$)")
_PERSONAL_HEADING = re.compile(
    r"name|initials|^dob|dob$|birth(date|day)|dateofbirth|^born|address|mail|mrn|sha\d|(path|file)$"
    r"|nurse|operator|examiner|^(rater|annotator|coder)|(?<=.)(?<!micro)(?<!smart)phone|phone(no|number)"
)
"""A second guard. A nurse's name or a short record number looks like any category or measure, but for its heading."""


def select_shareable_metadata(clips: pd.DataFrame, asked: Collection[str]) -> pd.DataFrame:
    """Return the metadata that may be logged, with rare values masked and large numbers rounded.

    The columns that are `asked` for stay as they are.
    """
    asked = check_column_names(clips, asked, "--log-columns")
    columns: dict[str, pd.Series] = {}
    for name, values in get_metadata(clips).items():
        shareable = values if name in asked else _anonymise(name, values, clips["group"])
        if shareable is not None:
            columns[METADATA_PREFIX + name] = shareable
    return pd.DataFrame(columns, clips.index)


def _anonymise(name: str, values: pd.Series, subjects: pd.Series) -> pd.Series | None:
    """Return the column as it may be logged, or None if it may not."""
    heading = re.sub(rf"({_PLACES})name", "", "".join(filter(str.isalnum, name)))
    if _PERSONAL_HEADING.search(heading) or (values == WITHHELD).any():
        return None

    filled = values[~values.map(is_blank)]
    numbers = pd.to_numeric(filled.str.replace(",", "."), errors="coerce").astype(float)
    if numbers.notna().all():
        return _anonymise_measure(values, numbers, subjects[filled.index])
    return _anonymise_category(values, filled, subjects[filled.index])


def _anonymise_measure(values: pd.Series, numbers: pd.Series, subjects: pd.Series) -> pd.Series | None:
    """Round the numbers, as a birth weight may be a postcode, and a decimal a place's latitude."""
    if (numbers.abs() >= 10_000).any() or values.str.fullmatch(r"0\d{2,}").any():
        return None
    if numbers.between(1990, 2100).all() and numbers.max() - numbers.min() <= _MAX_SPAN_OF_YEARS:
        return values
    if _are_case_numbers(numbers, subjects):
        return None

    rounded = numbers.map(_round_significant)
    is_changed = values.index.isin(numbers.index[rounded != numbers])
    if is_changed.any() and holds_codes(str(values.name)):  # rounding would merge two sites
        return None
    return values.mask(is_changed, rounded.map("{:g}".format))


def _round_significant(number: float) -> float:
    digits = 2 if abs(number) >= 1000 else 3
    return float(f"{number:.{digits}g}")


def _are_case_numbers(numbers: pd.Series, subjects: pd.Series) -> bool:
    """Return whether each subject has a different number of three digits, and they nearly follow one another."""
    count = subjects.nunique()
    one_each = count >= _MIN_SUBJECTS_FOR_CASE_NUMBERS and numbers.nunique() == count and (numbers % 1 == 0).all()
    return bool(one_each and numbers.between(100, 999).all() and numbers.max() - numbers.min() < 2 * count)


def _anonymise_category(values: pd.Series, filled: pd.Series, subjects: pd.Series) -> pd.Series | None:
    """Mask the rare values. A column is a category only if it holds a few words that several subjects share."""
    is_rare = subjects.groupby(filled).transform("nunique") < 2
    if is_rare.mean() > 0.25 or not all(map(_is_plain_term, filled.unique())):
        return None
    return values.mask(values.index.isin(is_rare.index[is_rare]), _RARE)


def _is_plain_term(text: str) -> bool:
    if len(text.split()) > _MAX_CATEGORY_WORDS or len(text) > _MAX_CATEGORY_CHARACTERS:
        return False
    if _SMALL_NUMBER.fullmatch(text) or _RANGE.fullmatch(text):
        return True
    return not (_CODE.search(text) or _SENTENCE.search(text))
