"""Times within a recording, as people write them."""

import re

from cry_experiments.common.text import casefold
from feature_store.audio import Span

_TIME = re.compile(r"(?:(?:(\d+):)?(\d+):)?(\d+(?:[.,]\d*)?(?:e[-+]?\d+)?|[.,]\d+) ?s?", re.IGNORECASE)


def seconds(text: str) -> float | None:
    """From `75.5`, `75,5`, `1:15.5` or `0:01:15.5`. None for anything else."""
    match = _TIME.fullmatch(casefold(text))
    return match and 3600 * int(match[1] or 0) + 60 * int(match[2] or 0) + float(match[3].replace(",", "."))


def span_of(start: str, end: str, unit: float = 1, is_duration: bool = False) -> Span | None:
    """Returns None unless both are times, in order. With `is_duration`, `end` counts from the start."""
    first, last = seconds(start), seconds(end)
    if is_duration and first is not None and last is not None:
        last += first
    if first is None or last is None or not first <= last < 1e9:
        return None
    return Span(round(first * unit, 3), round(last * unit, 3))


def segment_name(file: str, span: Span | None) -> str:
    return f"{file}@{span.start:.2f}-{span.end:.2f}" if span else file


def file_of(clip: str) -> str:
    return re.sub(r"@[\d.]+-[\d.]+$", "", clip)
