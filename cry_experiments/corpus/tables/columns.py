"""What a column's name says about it."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from cry_experiments.text import folded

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
    r"(?:seg|segment|cry)?(?:(start|begin|onset)|end|stop|offset)(?:time)?(?:in)?(?:(ms)|s|secs?|seconds)?"
)


class TimeColumn(NamedTuple):
    name: str
    unit: float
    """In seconds."""


def time_columns(names: Iterable[str]) -> tuple[list[TimeColumn], list[TimeColumn]]:
    """Those for a segment's start, and those for its end."""
    starts, ends = list[TimeColumn](), list[TimeColumn]()
    for name in names:
        if match := _TIME.fullmatch(bare(name)):
            (starts if match[1] else ends).append(TimeColumn(name, 0.001 if match[2] else 1))
    return starts, ends


def bare(name: str) -> str:
    return re.sub(r"[\W_]", "", folded(name))


def role_of(name: str, label: str) -> str | None:
    """A column that the user chose as the label, and that has no other role, has the role `chosen`."""
    return _ROLE_OF.get(bare(name)) or ("chosen" if folded(name) == folded(label) else None)


def is_bookkeeping(name: str) -> bool:
    """Ids, row numbers, frame times and coded labels, which must never become features."""
    words = set(re.findall(r"[^\W\d_]+", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))))
    if _TIME.fullmatch(bare(name)):
        return True
    if not words:
        return not any(map(str.isdecimal, name))
    return bool(words & _ID_WORDS) or (words <= _BOOKKEEPING_WORDS and not words <= _MEASURES_ALONE)
