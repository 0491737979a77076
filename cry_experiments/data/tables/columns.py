"""What a column's name says about it: its role, and whether it holds times, bookkeeping or an openSMILE feature."""

import re
from collections.abc import Iterable
from typing import Literal, NamedTuple, Self

from cry_experiments.common.text import casefold, split_words

ROLES = {
    "file": (
        *("file", "path", "filepath", "filename", "fname", "fullpath", "relativepath"),
        *("audio", "audiopath", "audiofile", "audiofilename", "wav", "wavpath", "wavfile"),
    ),
    "name": ("clip", "name", "clipname", "clipid", "recording"),
    "label": ("label", "class", "classname", "classlabel", "category", "target", "reason"),
    "subject": (
        *("subject", "subjectid", "speaker", "speakerid", "infant", "infantid", "baby", "babyid"),
        *("child", "childid", "patient", "patientid", "participant", "participantid"),
    ),
    "partition": ("partition", "split", "set", "subset"),
    "fold": ("fold",),
}
"""For each role, the usual names of its column, as `bare_name` gives them. The most usual name comes first."""

_ROLE_BY_NAME = {name: role for role, names in ROLES.items() for name in names}
_ID_WORDS = {"id", "ids", "idx", "uid", "unnamed"}
_BOOKKEEPING_WORDS = {
    *_ROLE_BY_NAME,
    *("row", "index", "level", "no", "nr", "num", "number", "code", "coded", "encoded", "enc", "int", "session"),
    *("frame", "segment", "start", "begin", "end", "onset", "offset", "time", "timestamp", "date", "s", "sec", "ms"),
    *("frametime", "frameindex", "starttime", "endtime", "rater", "annotator", "coder"),
}
_AMBIGUOUS_WORDS = {"s", "ms", "level", "frame", "segment", "code", "enc", "num", "int", "audio", "wav"}
"""Bookkeeping words that name a feature when they stand alone or are numbered, as in `frame_12`."""
_TIME_NAME = re.compile(
    r"(?:seg|segment|cry)?(?:time|t)?"
    r"(?:(?P<start>start|begin|onset)|(?P<end>end|stop|offset)|(?P<duration>duration|dur))"
    r"(?:time)?(?:in)?(?:(?P<ms>ms|msecs?|millis|milliseconds)|s|secs?|seconds|ssmsec|(?:hh)?mmss(?:ms)?)?"
)
_PRAAT_TIMES: dict[str, Literal["start", "end"]] = {"tmin": "start", "xmin": "start", "tmax": "end", "xmax": "end"}
_TIME_WORDS = {
    *("start", "begin", "beginning", "onset", "end", "stop", "finish", "offset", "from", "to", "time", "duration"),
    *("tmin", "tmax", "xmin", "xmax", "t", "sec", "secs", "seconds", "ms", "msec"),
}
_OPENSMILE_NAME = re.compile(
    r"_sma(3|3nz)?[_\[.]|__turn_|loudnessPeaksPerSec|voicedSegment(sPerSec|Length)|equivalentSoundLevel", re.IGNORECASE
)


def bare_name(name: str) -> str:
    """Return the name without case, spaces or punctuation."""
    return re.sub(r"[\W_]", "", casefold(name))


def find_role(name: str, label: str) -> str | None:
    """Return the column's key in `ROLES`, or None.

    The column that the user chose as the `label` has the role `chosen`, unless it has another.
    """
    if bare_name(name) in _ROLE_BY_NAME:
        return _ROLE_BY_NAME[bare_name(name)]
    return "chosen" if casefold(name) == casefold(label) else None


def is_bookkeeping(name: str) -> bool:
    """Return whether the column holds ids, row numbers, frame times or coded labels, which must never be features."""
    time_column = TimeColumn.named(name)
    if time_column and time_column.kind != "duration" and bare_name(name) not in _PRAAT_TIMES:
        return True

    words = split_words(name)
    if not words:
        return not any(map(str.isdecimal, name))
    if words & _ID_WORDS:
        return True
    return words <= _BOOKKEEPING_WORDS and not words <= _AMBIGUOUS_WORDS


def is_opensmile_feature(name: str) -> bool:
    """Return whether the name is like those that openSMILE gives its features."""
    return bool(_OPENSMILE_NAME.search(name))


def looks_like_time(name: str) -> bool:
    """Return whether the name suggests a time of any kind, even if it is no `TimeColumn`."""
    return bool(TimeColumn.named(name) or split_words(name) & _TIME_WORDS)


class TimeColumn(NamedTuple):
    """A column with the start, the end or the duration of segments. Its `unit` is in seconds."""

    name: str
    kind: Literal["start", "end", "duration"]
    unit: float

    @classmethod
    def named(cls, name: str) -> Self | None:
        """Return None unless the name says which time of a segment the column holds, and in a known unit."""
        if bare_name(name) in _PRAAT_TIMES:
            return cls(name, _PRAAT_TIMES[bare_name(name)], 1)
        match = _TIME_NAME.fullmatch(bare_name(name))
        if match is None:
            return None
        unit = 0.001 if match["ms"] else 1
        if match["start"]:
            return cls(name, "start", unit)
        return cls(name, "end" if match["end"] else "duration", unit)


class SegmentColumns(NamedTuple):
    """The two columns that say where segments are. `end` may hold durations. They share a unit."""

    start: TimeColumn
    end: TimeColumn


def find_time_columns(names: Iterable[str]) -> list[TimeColumn]:
    """Return the columns that hold a start, an end or a duration."""
    return [column for column in map(TimeColumn.named, names) if column]


def find_segment_columns(names: Iterable[str]) -> SegmentColumns | None:
    """Return the columns for a segment's start and for its end, or else its duration.

    ELAN writes each time in several formats, under one name. Columns of different names leave the choice open, and
    the result is then None.
    """
    columns = find_time_columns(names)
    if any(column.kind == "start" and bare_name(column.name) not in _PRAAT_TIMES for column in columns):
        columns = [
            column for column in columns if bare_name(column.name) not in _PRAAT_TIMES
        ]  # `Tmax` may be a temperature
    starts = [column for column in columns if column.kind == "start"]
    ends = [column for column in columns if column.kind == "end"]
    if not ends:
        ends = [column for column in columns if column.kind == "duration"]
    if not (_have_one_name(starts) and _have_one_name(ends)):
        return None

    for start in starts:
        for end in ends:
            if start.unit == end.unit:
                return SegmentColumns(start, end)
    return None


def _have_one_name(columns: list[TimeColumn]) -> bool:
    return len({column.name.split(" - ")[0] for column in columns}) == 1
