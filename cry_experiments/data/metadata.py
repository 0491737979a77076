"""A corpus's other columns: those that describe a recording, and those that describe a subject."""

import re
from collections.abc import Collection

import pandas as pd

from cry_experiments.common.text import abbreviate, casefold, count_noun, split_words
from cry_experiments.config import Config
from cry_experiments.data.groups import subject_key
from feature_store.errors import InputError, unknown

METADATA = "metadata/"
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
FOUND_IN_THE_AUDIO = "confound: "
"""In an exported table, the start of the name of a column with the answers of a confound of its audio."""


def describes_a_recording(name: str) -> bool:
    words = split_words(name)
    if name.startswith(FOUND_IN_THE_AUDIO) or any(map(_RUN_TOGETHER.search, words - {"recording"})):
        return True
    return any(map(_OF_A_RECORDING.fullmatch, words)) and not words & _OF_THE_INFANT_OR_LABEL


def metadata_of(clips: pd.DataFrame) -> pd.DataFrame:
    """Gives the corpus's other columns, under their own names."""
    return clips.filter(regex=f"^{METADATA}").rename(columns=lambda name: name.removeprefix(METADATA))


def named_columns(clips: pd.DataFrame, names: Collection[str], option: str) -> list[str]:
    """Gives the columns that an option names, and refuses a name that the corpus doesn't have."""
    columns, names = metadata_of(clips).columns, [casefold(name) for name in names]
    if strange := [name for name in names if name not in columns]:
        raise unknown(f"column for {option}", strange[0], columns)
    return names


def possible_confounds(clips: pd.DataFrame, label: str, named: Collection[str]) -> pd.DataFrame:
    """Gives the columns that are `named`, and those whose names say that they describe the recording."""
    columns, named = metadata_of(clips), named_columns(clips, named, "--confounds")
    describing = [
        name for name in columns if describes_a_recording(name) and not split_words(label) <= split_words(name)
    ]
    return columns[[name for name in columns if name in named or name in describing]].map(casefold)


def with_outer_groups(clips: pd.DataFrame, column: str) -> pd.DataFrame:
    """Adds `outer_group`, the value of the column whose values are held out whole."""
    columns = metadata_of(clips).assign(subject=clips["subject"])
    if (name := casefold(column)) not in columns:
        raise unknown("column for --group", column, columns)
    values = columns[name]
    if len(blank := clips["clip"][values == ""]):
        raise InputError(f"--group {column} needs a value for every clip, and these have none: {abbreviate(blank)}.")
    return clips.assign(outer_group=values.map(subject_key))


def without_features(clips: pd.DataFrame, features: Collection[str], config: Config) -> pd.DataFrame:
    """Drops the columns that turned out to be a table's features, unless the user has named them."""
    named = {casefold(name) for name in (*config.use_columns, *config.confounds, *config.log_columns)}
    return clips.drop(columns=[METADATA + name for name in set(map(casefold, features)) - named], errors="ignore")


def trait_notes(clips: pd.DataFrame, label: str) -> list[str]:
    """Says where the clips of one subject disagree on something that can't change, such as its sex."""
    clips = clips[clips["subject"] != ""]
    notes, subjects = [], clips["subject"].map(subject_key)
    for name, values in metadata_of(clips).assign(**{casefold(label): clips["label"]}).items():
        if split_words(name) & _OF_A_SUBJECT and not split_words(name) & {"since", "after", "from"}:
            several = values.replace("", None).groupby(subjects).transform("nunique") > 1
            if names := sorted(set(clips["subject"][several])):
                notes.append(
                    f"The clips of {count_noun(len(names), 'subject')} disagree on `{name}`: {abbreviate(names)}. "
                    "Such an id may stand for several infants, or the column may be wrong."
                )
    return notes
