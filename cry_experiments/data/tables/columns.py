"""What a column's name says about it."""

import re
from collections.abc import Iterable
from typing import NamedTuple, Self

from cry_experiments.common.text import casefold, split_words

ROLES = {
    "file": (
        *("file", "path", "filepath", "filename", "fname", "fullpath", "relativepath"),
        *("audio", "audiopath", "audiofile", "audiofilename", "wav", "wavpath", "wavfile"),
    ),
    "name": ("clip", "name", "clipname", "clipid", "recording"),
    "label": ("label", "class", "classname", "classlabel", "category", "target", "reason"),
    "subject": tuple(
        f"{who}{suffix}"
        for who in ("subject", "speaker", "infant", "baby", "child", "patient", "participant")
        for suffix in ("", "id")
    ),
    "partition": ("partition", "split", "set", "subset"),
    "fold": ("fold",),
}
"""For each role, the usual names of its column, without case, spaces or punctuation."""

_ROLE_OF = {name: role for role, names in ROLES.items() for name in names}
_ID_WORDS = {"id", "ids", "idx", "uid", "unnamed"}
_BOOKKEEPING_WORDS = {
    *(name for names in ROLES.values() for name in names),
    *("row", "index", "level", "no", "nr", "num", "number", "code", "coded", "encoded", "enc", "int", "session"),
    *("frame", "segment", "start", "begin", "end", "onset", "offset", "time", "timestamp", "date", "s", "sec", "ms"),
    *("frametime", "frameindex", "starttime", "endtime"),
}
_MEASURES_ALONE = {"s", "ms", "level", "frame", "segment", "code", "enc", "num", "int", "audio", "wav"}
"""Alone or numbered, as in `frame_12`, these name features."""
_TIME = re.compile(
    r"(?:seg|segment|cry)?(?:time|t)?"
    r"(?:(?P<start>start|begin|onset)|(?P<end>end|stop|offset)|(?P<duration>duration|dur))"
    r"(?:time)?(?:in)?(?:(?P<ms>ms|msecs?|millis|milliseconds)|s|secs?|seconds|ssmsec|(?:hh)?mmss(?:ms)?)?"
)
_TIME_WORDS = {
    *("start", "begin", "beginning", "onset", "end", "stop", "finish", "offset", "from", "to", "time", "duration"),
    *("tmin", "tmax", "xmin", "xmax", "t", "sec", "secs", "seconds", "ms", "msec"),
}


class TimeColumn(NamedTuple):
    name: str
    kind: str
    """`start`, `end` or `duration`."""
    unit: float
    """In seconds."""

    @classmethod
    def named(cls, name: str) -> Self | None:
        """Returns None unless the name says which time of a segment the column holds, and in a known unit."""
        match = _TIME.fullmatch(bare(name))
        if match is None:
            return None
        kind = next(kind for kind in ("start", "end", "duration") if match[kind])
        return cls(name, kind, 0.001 if match["ms"] else 1)


def segment_times(names: Iterable[str]) -> tuple[TimeColumn, TimeColumn] | None:
    """Returns the columns for a segment's start and its end, or else its duration. They share a unit.

    ELAN writes each time in several formats, under one name. Columns of different names leave the choice open: None.
    """
    found = [column for column in map(TimeColumn.named, names) if column]
    starts, ends, durations = ([own for own in found if own.kind == kind] for kind in ("start", "end", "duration"))
    ends = ends or durations
    if any(len({column.name.split(" - ")[0] for column in own}) != 1 for own in (starts, ends)):
        return None
    return next(((start, end) for start in starts for end in ends if start.unit == end.unit), None)


def looks_like_time(name: str) -> bool:
    return bool(TimeColumn.named(name) or split_words(name) & _TIME_WORDS)


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", casefold(name))


def role_of(name: str, label: str) -> str | None:
    """A column that the user chose as the label, and that has no other role, has the role `chosen`."""
    return _ROLE_OF.get(bare(name)) or ("chosen" if casefold(name) == casefold(label) else None)


def is_bookkeeping(name: str) -> bool:
    """Ids, row numbers, frame times and coded labels, which must never become features."""
    words, time = split_words(name), TimeColumn.named(name)
    if time and time.kind != "duration":
        return True
    if not words:
        return not any(map(str.isdecimal, name))
    return bool(words & _ID_WORDS) or (words <= _BOOKKEEPING_WORDS and not words <= _MEASURES_ALONE)
