"""The segments that a corpus marks itself, in label files or in its manifest.

This file has what those hold: marks on tiers, with their times as people write them.
"""

import re
from typing import NamedTuple

from cry_experiments.common.text import casefold
from feature_store.audio import Span

CRY = "cry"
_PLAIN_CRY_TEXT = re.compile(r"[(\[<]?(cry|cries|crying|sound|sounding|label)?[ _#-]*\d*[)\]>]?\.?")
_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|[.,]\d+) ?s?", re.IGNORECASE)


class Mark(NamedTuple):
    """A stretch of a recording that a listener has marked, with its text."""

    span: Span
    text: str

    @property
    def is_plain(self) -> bool:
        """Whether its text only says that this is a cry, or which one."""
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


def parse_seconds(text: str) -> float | None:
    """Return the seconds in `75.5`, `75,5`, `1:15.5` or `0:01:15.5`, and None for anything else."""
    match = _TIME.fullmatch(casefold(text))
    if match is None:
        return None
    hours, minutes, seconds = match.groups(default="0")
    return 3600 * int(hours) + 60 * int(minutes) + float(seconds.replace(",", "."))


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
