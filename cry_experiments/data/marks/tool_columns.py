"""Gives the columns of ELAN, Raven and ChildProject the names and the meaning that a table of segments has here.

It serves manifests and label files alike. Every cell is text.
"""

import re

import pandas as pd

from cry_experiments.common.text import casefold
from cry_experiments.data.marks import TIER, may_have_thousands, parse_seconds
from cry_experiments.data.tables.columns import bare_name, find_segment_columns
from feature_store.errors import InputError

VOCAL_MATURITY = "vcm_type"
"""ChildProject's column for ACLEW's codes."""

_ELAN_TIME = re.compile(r"(?P<time>.+) - (?:(?P<clock>hh:mm:ss\.ms)|(?P<seconds>ss\.ms\w*)|ms\w*)")
_ELAN_WORDS = {
    "begin time": r"begin|start|anfang|départ|début|inici|börj|начал|開始|开始|시작",
    "end time": r"\b(fin|end|eind|slut)|оконч|конеч|конц|終了|结束|종료",
    "duration": r"\b(dur|dauer|duur|längd|varakt)|длительн|продолж|長さ|时长|持续",
}
_CHILDPROJECT_SPEAKERS = ["chi", "och", "fem", "mal"]
_CHILDPROJECT_COLUMNS = {"recordingfilename", "rawfilename", "speakertype", "vcmtype"}
_MIN_CRY_MS = 100
_SPELLINGS = {"vcmtype": VOCAL_MATURITY, "labelfile": "label_file", "tiername": TIER}


def standardise_columns(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Return the table with times that count from each file's start, in the unit that their names say."""
    table = table.set_axis(translate_elan_header(list(table.columns)), axis=1)
    for name in table:
        spelling = _SPELLINGS.get(bare_name(name))
        if spelling and spelling not in table:
            table = table.rename(columns={name: spelling})
    return _standardise_childproject(_standardise_raven(table, source))


def translate_elan_header(header: list[str]) -> list[str]:
    """Return the header of ELAN's export in English, and any other header as it is."""
    return header if find_segment_columns(header) else [_translate_elan_time(name) for name in header]


def _translate_elan_time(name: str) -> str:
    """In every language, ELAN writes a time's format after its name."""
    match = _ELAN_TIME.fullmatch(casefold(name))
    if match is None:
        return name
    time_format = match["clock"] or ("ss.msec" if match["seconds"] else "msec")
    meanings = [english for english, words in _ELAN_WORDS.items() if re.search(words, match["time"])]
    return f"{meanings[0]} - {time_format}" if len(meanings) == 1 else name


def is_elan_header(header: list[str]) -> bool:
    """Return whether the header names its times as ELAN's export does."""
    return any(_ELAN_TIME.fullmatch(casefold(name)) for name in header)


def _standardise_raven(table: pd.DataFrame, source: str) -> pd.DataFrame:
    """Raven counts `Begin Time` through all files that were opened together, and `File Offset` within each."""
    names = {bare_name(name): name for name in table}
    file_column = names.get("beginpath") or names.get("beginfile")
    if "begintimes" not in names or "endtimes" not in names:
        return table
    begins = _to_seconds(table[names["begintimes"]])
    ends = _to_seconds(table[names["endtimes"]])

    if "fileoffsets" not in names:
        if file_column and _follow_one_another(table[file_column], begins, ends):
            raise InputError(
                f"{source} has times that run on from file to file. In Raven, add the measurement 'File Offset (s)'."
            )
        return table

    offsets = _to_seconds(table[names["fileoffsets"]])
    if offsets.equals(begins):
        return table
    times = pd.DataFrame({names["begintimes"]: offsets, names["endtimes"]: offsets + ends - begins})
    return table.assign(**times.map("{:.4f}".format)).drop(columns=names["fileoffsets"])


def _follow_one_another(files: pd.Series, begins: pd.Series, ends: pd.Series) -> bool:
    """Return whether there are several files, and each one's selections begin after all of those before it."""
    first_begins = begins.groupby(files).min().sort_values()
    earlier_ends = ends.groupby(files).max()[first_begins.index].shift(fill_value=0)
    return len(first_begins) > 1 and bool((first_begins >= earlier_ends).all())


def _standardise_childproject(table: pd.DataFrame) -> pd.DataFrame:
    """ChildProject's `segment_onset` and `segment_offset` are whole milliseconds. Others' may be seconds."""
    names = {bare_name(name): name for name in table}
    if "speakertype" in names and TIER not in names and find_segment_columns(table.columns):
        speakers = table[names["speakertype"]]
        if speakers.map(casefold).isin(_CHILDPROJECT_SPEAKERS).any():
            table = table.rename(columns={names["speakertype"]: TIER})
    if "segmentonset" not in names or "segmentoffset" not in names:
        return table

    onsets = table[names["segmentonset"]]
    offsets = table[names["segmentoffset"]]
    # Thousands separators are refused later, as in any column of milliseconds.
    are_whole = all(
        (parse_seconds(cell) or 0) % 1 == 0 or may_have_thousands(cell, 0.001) for cell in [*onsets, *offsets]
    )
    are_too_long = (_to_seconds(offsets) - _to_seconds(onsets)).median() >= _MIN_CRY_MS
    if are_whole and (_CHILDPROJECT_COLUMNS & set(names) or are_too_long):
        return table.rename(columns={onsets.name: "start_ms", offsets.name: "end_ms"})
    return table


def _to_seconds(cells: pd.Series) -> pd.Series:
    return cells.map(parse_seconds).astype(float)
