"""Reads label files, and chooses the tier that marks the cries.

Praat's TextGrids are parsed by praatio, ELAN's files by pympi, and plain text by `text_files`.
"""

import re
from collections.abc import Iterable
from pathlib import Path

from cry_experiments.common.text import abbreviate, casefold, clean_text, read_text
from cry_experiments.data.marks import CRY, Mark, Tier, name_key
from cry_experiments.data.marks.text_files import read_text_tiers
from feature_store.audio import Span
from feature_store.errors import InputError

SUFFIXES = (".txt", ".textgrid", ".eaf")
COLUMN = "label_file"
"""The column of a manifest that names label files which lie elsewhere."""

_USUAL_TIERS = ("cry|cries|crying", "labels?|class|reason|annotation", "chi|child|infant|baby")
"""Patterns for the name of the infant's tier, in order of preference."""
_ADULT_TIERS = "mot|fat|[fm]a[n0-9]|mother|father|parent|adult|nurse|doctor|caregiver"

_PRAAT_SILENCE = ("", "silent", "silence", "sil")
_PRAAT_ODD_NUMBER = re.compile(r"^(\w+ *= *)?(-[\d.]+|-?[\d.]+e[-+]?\d+)$", re.IGNORECASE | re.MULTILINE)
_PRAAT_TIER_COUNT = re.compile(r"<exists>\n\D*(\d+)")
_PRAAT_ENTRY_COUNT = re.compile(r'"(?:Interval|Text)Tier"\n.*\n.*\n.*\n\D*(\d+)')
_ELAN_SCHEMA = "{http://www.w3.org/2001/XMLSchema-instance}noNamespaceSchemaLocation"


class MissingTierError(InputError):
    """A label file lacks the tier that was asked for."""


def read_marks(path: Path, tier: str | None = None) -> list[Mark] | None:
    """Return the marks on the named tier, or else on the infant's. Return None for a text file that holds notes."""
    tiers = _read_tiers(path)
    if tiers is None:
        return None

    name = choose_tier(str(path), tiers, tier)
    chosen = [candidate for candidate in tiers if candidate.name == name]
    if not chosen:
        return []
    if len(chosen) > 1:
        raise InputError(f"{path} has several tiers called '{name}'. Give each its own name.")
    if chosen[0].problem:
        raise InputError(f"{path}: the tier '{name}' {chosen[0].problem}, or choose another with --tier.")
    return chosen[0].marks


def choose_tier(source: str, tiers: list[Tier], asked: str | None) -> str | None:
    """Return the name of the tier that marks the cries, or None if nothing is marked.

    `source` names the file in messages, and `asked` is the value of `--tier`.
    """
    names = [tier.name for tier in tiers]
    if names == [""]:
        return ""

    if asked:
        found = [name for name in names if name == asked] or _match_names(names, re.escape(name_key(asked)))
        if not found:
            offered = abbreviate(names, 20)
            raise MissingTierError(f"{source} has no tier '{asked}'. Choose one of {offered} with --tier.")
    else:
        found = _guess_cry_tiers(tiers)
        if found == _match_names(found, _ADULT_TIERS):  # an export leaves out the tier of an infant who was quiet
            return None

    if len(set(found)) > 1:
        raise InputError(f"{source} has the tiers {abbreviate(found, 20)}. Say which marks the cries, with --tier.")
    return found[0]


def format_audacity_labels(spans: list[Span]) -> str:
    """Return the text of an Audacity label file that marks each span as a cry."""
    return "".join(f"{start:.6f}\t{end:.6f}\t{CRY}\n" for start, end in spans)


def _guess_cry_tiers(tiers: list[Tier]) -> list[str]:
    """Return the names of the tiers that have a usual name, or else of all that mark anything."""
    for pattern in _USUAL_TIERS:
        if found := _match_names([tier.name for tier in tiers], pattern):
            return found
    return [tier.name for tier in tiers if tier.problem or not all(mark.is_pause for mark in tier.marks)]


def _match_names(names: Iterable[str], pattern: str) -> list[str]:
    return [name for name in names if re.fullmatch(pattern, name_key(name))]


def _read_tiers(path: Path) -> list[Tier] | None:
    if path.suffix.lower() == ".textgrid":
        return _read_textgrid(path)
    if path.suffix.lower() == ".eaf":
        return _read_eaf(path)
    return read_text_tiers(path)


def _read_textgrid(path: Path) -> list[Tier]:
    """Return each tier with those of its intervals that have a text. A point tier has none."""
    from praatio.utilities import errors, textgrid_io

    text = _tidy_textgrid(read_text(path))
    unreadable = InputError(f"{path} is cut off, or is no TextGrid. In Praat, use 'Save as text file'.")
    try:
        tiers = textgrid_io.parseTextgridStr(text, includeEmptyIntervals=True)["tiers"]
        # praatio returns the start of a file that is cut off, without a word.
        found_counts = [len(tiers), *(len(tier["entries"]) for tier in tiers)]
        declared_counts = map(int, _PRAAT_TIER_COUNT.findall(text) + _PRAAT_ENTRY_COUNT.findall(text))
        if any(found < declared for found, declared in zip(found_counts, declared_counts, strict=True)):
            raise unreadable
        return [_praat_tier(tier["name"], tier["entries"] if tier["class"] == "IntervalTier" else []) for tier in tiers]
    except (errors.PraatioException, ValueError, LookupError, AttributeError) as error:
        raise unreadable from error


def _tidy_textgrid(text: str) -> str:
    """Rewrite what Praat reads but praatio can't: it refuses exponents, loses minus signs and counts header lines."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    text = "\n".join(["", *lines, ""])
    text = re.sub(r"(?m)^time(?= *=)", "number", text.replace("\nitem[", "\nitem ["))
    return _PRAAT_ODD_NUMBER.sub(lambda match: f"{match[1] or ''}{max(0, float(match[2])):.6f}", text)


def _praat_tier(name: str, intervals: list[tuple[str, str, str]]) -> Tier:
    marks = [
        Mark(Span(round(float(start), 3), round(float(end), 3)), clean_text(text)) for start, end, text in intervals
    ]
    return Tier(name, [mark for mark in marks if casefold(mark.text) not in _PRAAT_SILENCE])


def _read_eaf(path: Path) -> list[Tier]:
    """Return each tier with all its annotations: in ELAN, one without a text was still made on purpose."""
    from pympi.Elan import Eaf, parse_eaf

    document = Eaf()
    document.remove_tier("default")
    document.adocument[_ELAN_SCHEMA] = ""  # pympi fails on a file that names no schema
    try:
        parse_eaf(str(path), document, suppress_version_warning=True)
        for aligned, _, attributes, _ in document.tiers.values():
            if aligned:  # or pympi looks past this tier for the times of those that depend on it, and fails
                attributes.pop("PARENT_REF", None)
        by_tier = {name: document.get_annotation_data_for_tier(name) for name in document.get_tier_names()}
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from error
    except Exception as error:  # pympi raises plain ones
        raise InputError(f"{path} is cut off, or is no ELAN file. Open it in ELAN, and save it again.") from error
    return [_elan_tier(name, [entry[:3] for entry in annotations]) for name, annotations in by_tier.items()]


def _elan_tier(name: str, annotations: list[tuple[int | None, int | None, str]]) -> Tier:
    marks = [
        Mark(Span(start / 1000, end / 1000), clean_text(text))
        for start, end, text in annotations
        if start is not None and end is not None
    ]
    problem = "has annotations without times. Align them in ELAN" if len(marks) < len(annotations) else ""
    return Tier(name, sorted(marks), problem)
