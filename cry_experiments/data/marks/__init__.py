"""The segments that a corpus marks itself, in label files or in its manifest.

This file has what those hold: marks on tiers, with their times as people write them.
"""

import re
from pathlib import Path
from typing import NamedTuple

from cry_experiments.common.text import casefold, clean_text
from feature_store.audio import Span
from feature_store.errors import InputError

CRY = "cry"
TIER = "tier"
"""The column of a table that names each mark's tier."""
PRAAT_SILENCE = ("", "silent", "silence", "sil")

_CHAT_CODE = re.compile(r"&=\w|\[=! |^(0|xxx|yyy) ?[.\[]")
_CHAT_CRY = re.compile(r"(&=|\[=! )(cry|cries|crying)\b")
_ACLEW_CODES = {"y": True, "c": False, "n": False, "l": False, "u": False, "j": False}
"""Whether each code of vocal maturity is crying. The others are babble of two kinds, laughter, unsure and junk."""
_PLAIN_CRY_TEXT = re.compile(r"[(\[<]?(cry|cries|crying|sound|sounding|label)?[ _#-]*\d*[)\]>]?\.?")
_WITH_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,]\d{3})+")
_TIME = re.compile(r"(?:(\d+) days? )?(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|[.,]\d+) ?s?", re.IGNORECASE)


class Mark(NamedTuple):
    """A stretch of a recording that a listener has marked, with its text.

    Attributes:
        is_cry: What a coding scheme says of it, if its text alone doesn't tell.
        recording: Its recording's name, in a label file that gives one.
    """

    span: Span
    text: str
    is_cry: bool | None = None
    recording: str = ""

    @property
    def is_coded(self) -> bool:
        """Whether it follows CHAT or ACLEW's scheme, in which all but the codes for crying are other sounds."""
        return self.is_cry is not None or bool(_CHAT_CODE.search(casefold(self.text)))

    @property
    def is_plain(self) -> bool:
        """Whether it only says that this is a cry, or which one."""
        if self.is_cry is not None:
            return self.is_cry
        if self.is_coded:
            return bool(_CHAT_CRY.search(casefold(self.text)))
        return bool(_PLAIN_CRY_TEXT.fullmatch(casefold(self.text)))

    @property
    def is_pause(self) -> bool:
        """Whether its text is punctuation alone, such as `-` or `(.)`."""
        return bool(self.text) and not any(map(str.isalnum, self.text))


class Tier(NamedTuple):
    """One track of marks in a label file, such as the infant's or the nurse's.

    Attributes:
        name: Empty in a format without tiers.
        problem: Why its marks can't be used. That matters only if this tier is chosen.
    """

    name: str
    marks: list[Mark]
    problem: str = ""


def name_key(name: str) -> str:
    """Return the name of a class or a tier as it is compared: without case, and without a final full stop."""
    return casefold(name).rstrip(".")


def group_by_tier(marks: list[tuple[str, Mark]]) -> list[Tier]:
    """Return the tiers of marks that each come with the name of theirs."""
    tiers: dict[str, Tier] = {}
    for name, mark in marks:
        tiers.setdefault(name_key(name), Tier(name, [])).marks.append(mark)
    return list(tiers.values())


def is_aclew_code(text: str) -> bool:
    """Return whether the text is one of ACLEW's codes of vocal maturity."""
    return name_key(text) in _ACLEW_CODES


def with_aclew_code(mark: Mark) -> Mark:
    """Return a mark whose text is one of ACLEW's codes of vocal maturity, with its meaning. `Y` alone is a cry."""
    return mark._replace(text=mark.text or "uncoded", is_cry=_ACLEW_CODES.get(name_key(mark.text), False))


def parse_mark(
    path: Path, line: int, start: str, end: str, text: str, unit: float = 1, is_duration: bool = False
) -> Mark:
    """Return the mark on a line of a label file, and refuse one whose times are no span."""
    if may_have_thousands(start, unit) or may_have_thousands(end, unit):
        raise InputError(
            f"{path}, line {line}: '{start}' to '{end}' may have thousands separators. Write them without."
        )
    span = parse_span(start, end, unit, is_duration)
    if span is None:
        raise InputError(
            f"{path}, line {line}: '{start}' to '{end}' is no segment. "
            f"A mark needs a start and {'a duration' if is_duration else 'a later end'}, such as 75.5 or 1:15.5."
        )
    return Mark(span, clean_text(text))


def may_have_thousands(time: str, unit: float) -> bool:
    """Return whether a time in milliseconds is written like `2,200`, which may be 2.2 of them or 2200."""
    return unit != 1 and bool(_WITH_THOUSANDS.fullmatch(time))


def parse_seconds(text: str) -> float | None:
    """Return the seconds in `75.5`, `75,5`, `1:15.5` or `0 days 00:01:15.5`, and None for anything else."""
    match = _TIME.fullmatch(casefold(text))
    if match is None:
        return None
    days, hours, minutes, seconds = match.groups(default="0")
    return 86_400 * int(days) + 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))


def parse_span(start: str, end: str, unit: float = 1, is_duration: bool = False) -> Span | None:
    """Return the span between two times, or None unless both are times and in order.

    `unit` is in seconds. With `is_duration`, `end` counts from the start.
    """
    first = parse_seconds(start)
    last = parse_seconds(end)
    if first is None or last is None:
        return None
    if is_duration:
        last += first
    if not first <= last < 1e9:
        return None
    return Span(round(first * unit, 3), round(last * unit, 3))
