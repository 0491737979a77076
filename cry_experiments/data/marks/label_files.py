"""Label files from Audacity, Praat and ELAN, and the choice of the tier that marks the cries."""

import re
from collections.abc import Iterable
from pathlib import Path

from cry_experiments.common.text import abbreviate
from cry_experiments.data.marks.mark import CRY, Mark, Tier, typed_as
from cry_experiments.data.marks.text_files import read_mark_table
from cry_experiments.data.marks.tier_files import read_eaf, read_textgrid
from feature_store.audio import Span
from feature_store.errors import InputError

SUFFIXES = (".txt", ".textgrid", ".eaf")
COLUMN = "label_file"
"""Of a manifest, for label files that lie elsewhere."""

_USUAL_TIERS = ("cry|cries|crying", "labels?|class|reason|annotation", "chi|child|infant|baby")
"""In order of preference."""
_ADULT_TIERS = "mot|fat|[fm]a[n0-9]|mother|father|parent|adult|nurse|doctor|caregiver"


class MissingTierError(InputError):
    """A label file lacks the tier that was asked for."""


def read_marks(path: Path, tier: str | None = None) -> list[Mark] | None:
    """Returns the marks on the named tier, or else on the infant's. Returns None for a text file that holds notes."""
    tiers = {".textgrid": read_textgrid, ".eaf": read_eaf}.get(path.suffix.lower(), read_mark_table)(path)
    return None if tiers is None else _chosen_marks(path, tiers, tier)


def _chosen_marks(source: Path, tiers: list[Tier], asked: str | None) -> list[Mark]:
    name = choose_tier(str(source), tiers, asked)
    chosen = [tier for tier in tiers if tier.name == name]
    if len(chosen) > 1:
        raise InputError(f"{source} has several tiers called '{name}'. Give each its own name.")
    if chosen and chosen[0].problem:
        raise InputError(f"{source}: the tier '{name}' {chosen[0].problem}, or choose another with --tier.")
    return chosen[0].marks if chosen else []


def choose_tier(source: str, tiers: list[Tier], asked: str | None) -> str | None:
    """Returns the name of the tier that marks the cries, or None if nothing is marked."""
    names = [tier.name for tier in tiers]
    if names == [""]:
        return ""
    if asked:
        found = [name for name in names if name == asked] or _matching(names, re.escape(typed_as(asked)))
        if not found:
            raise MissingTierError(
                f"{source} has no tier '{asked}'. Choose one of {abbreviate(names, 20)} with --tier."
            )
    else:
        filled = [tier.name for tier in tiers if tier.problem or not all(mark.is_pause for mark in tier.marks)]
        found = next(filter(None, (_matching(names, usual) for usual in _USUAL_TIERS)), filled)
        if found == _matching(found, _ADULT_TIERS):  # an export leaves out the tier of an infant who was quiet
            return None
    if len(set(found)) > 1:
        raise InputError(f"{source} has the tiers {abbreviate(found, 20)}. Say which marks the cries, with --tier.")
    return found[0]


def _matching(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, typed_as(name))]


def audacity_labels(spans: list[Span]) -> str:
    return "".join(f"{start:.6f}\t{end:.6f}\t{CRY}\n" for start, end in spans)
