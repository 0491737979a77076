"""Praat's TextGrids and ELAN's own files, read by praatio and pympi."""

import re
from pathlib import Path

from cry_experiments.common.text import casefold, clean_text, read_text
from cry_experiments.data.marks.mark import Mark, Tier
from feature_store.audio import Span
from feature_store.errors import InputError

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
