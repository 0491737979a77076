"""What a label file holds: marks, on tiers."""

import re
from typing import NamedTuple

from cry_experiments.common.text import casefold
from feature_store.audio import Span

CRY = "cry"
_ONLY_MARKS_A_CRY = re.compile(r"[(\[<]?(cry|cries|crying|sound|sounding|label)?[ _#-]*\d*[)\]>]?\.?")


class Mark(NamedTuple):
    span: Span
    text: str

    @property
    def is_plain(self) -> bool:
        """Whether its text only says that this is a cry, or which one."""
        return bool(_ONLY_MARKS_A_CRY.fullmatch(casefold(self.text)))

    @property
    def is_pause(self) -> bool:
        """Whether its text is punctuation alone, such as `-` or `(.)`."""
        return bool(self.text) and not any(map(str.isalnum, self.text))


class Tier(NamedTuple):
    name: str
    """Empty in a format without tiers."""
    marks: list[Mark]
    problem: str = ""
    """Why its marks can't be used. That matters only if this tier is chosen."""


def typed_as(name: str) -> str:
    """Returns what is compared of a class's or a tier's name, whatever its case and with or without a full stop."""
    return casefold(name).rstrip(".")
