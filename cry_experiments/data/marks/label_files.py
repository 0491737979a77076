"""Label files from Audacity, Praat and ELAN, and the choice of the tier that marks the cries."""

import re
from collections.abc import Iterable
from pathlib import Path

from cry_experiments.common.text import abbreviate, casefold, clean_text, read_text
from cry_experiments.data.marks.mark import CRY, Mark, Tier, typed_as
from cry_experiments.data.marks.text_files import read_mark_table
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


def format_audacity_labels(spans: list[Span]) -> str:
    return "".join(f"{start:.6f}\t{end:.6f}\t{CRY}\n" for start, end in spans)


_NO_TEXT = ("", "silent", "silence", "sil")
_NUMBER_ON_ITS_LINE = re.compile(r"^(\w+ *= *)?(-[\d.]+|-?[\d.]+e[-+]?\d+)$", re.IGNORECASE | re.MULTILINE)
_TIER_COUNT = re.compile(r"<exists>\n\D*(\d+)")
_ENTRY_COUNT = re.compile(r'"(?:Interval|Text)Tier"\n.*\n.*\n.*\n\D*(\d+)')
_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"


def read_textgrid(path: Path) -> list[Tier]:
    """Returns each tier with those of its intervals that have a text. A point tier has none."""
    from praatio.utilities import errors, textgrid_io

    text = _as_praatio_expects(read_text(path))
    unreadable = InputError(f"{path} is cut off, or is no TextGrid. In Praat, use 'Save as text file'.")
    try:
        tiers = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        # praatio returns the start of a file that is cut off, without a word.
        found = [len(tiers), *(len(tier["entries"]) for tier in tiers)]
        declared = map(int, _TIER_COUNT.findall(text) + _ENTRY_COUNT.findall(text))
        if any(own < count for own, count in zip(found, declared, strict=True)):
            raise unreadable
        return [_praat_tier(tier["name"], tier["entries"] if tier["class"] == "IntervalTier" else []) for tier in tiers]
    except (errors.PraatioException, ValueError, LookupError, AttributeError) as error:
        raise unreadable from error


def _as_praatio_expects(text: str) -> str:
    """Praat reads more than praatio, which refuses exponents, loses minus signs and counts the header's lines."""
    text = "\n".join(["", *filter(None, map(str.strip, text.splitlines())), ""])
    text = re.sub(r"(?m)^time(?= *=)", "number", text.replace("\nitem[", "\nitem ["))
    return _NUMBER_ON_ITS_LINE.sub(lambda match: f"{match[1] or ''}{max(0, float(match[2])):.6f}", text)


def _praat_tier(name: str, intervals: list[tuple[str, str, str]]) -> Tier:
    marks = [
        Mark(Span(round(float(start), 3), round(float(end), 3)), clean_text(text)) for start, end, text in intervals
    ]
    return Tier(name, [mark for mark in marks if casefold(mark.text) not in _NO_TEXT])


def read_eaf(path: Path) -> list[Tier]:
    """Returns each tier with all its annotations: in ELAN, one without a text was still made on purpose."""
    from pympi.Elan import Eaf, parse_eaf

    document = Eaf()
    document.remove_tier("default")
    document.adocument[_SCHEMA] = ""  # pympi fails on a file that names no schema
    try:
        parse_eaf(str(path), document, suppress_version_warning=True)
        for aligned, _, attributes, _ in document.tiers.values():
            if aligned:  # or pympi looks past this tier for the times of those that depend on it, and fails
                attributes.pop("PARENT_REF", None)
        annotations = {name: document.get_annotation_data_for_tier(name) for name in document.get_tier_names()}
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except Exception as error:  # pympi raises plain ones
        raise InputError(f"{path} is cut off, or is no ELAN file. Open it in ELAN, and save it again.") from error
    return [_elan_tier(name, [annotation[:3] for annotation in own]) for name, own in annotations.items()]


def _elan_tier(name: str, annotations: list[tuple[int | None, int | None, str]]) -> Tier:
    marks = [
        Mark(Span(start / 1000, end / 1000), clean_text(text))
        for start, end, text in annotations
        if start is not None and end is not None
    ]
    unaligned = "has annotations without times. Align them in ELAN" if len(marks) < len(annotations) else ""
    return Tier(name, sorted(marks), unaligned)
