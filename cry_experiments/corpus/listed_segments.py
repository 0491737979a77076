"""The segments that a manifest lists in its columns of times."""

from dataclasses import replace

import pandas as pd

from cry_experiments.corpus.label_files import choose_tier
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.marks import Mark, Tier
from cry_experiments.corpus.skipped import Skipped, UnreadableMarks
from cry_experiments.corpus.tables.columns import TimeColumn, looks_like_time, segment_times
from cry_experiments.corpus.times import seconds, span_of
from cry_experiments.text import is_blank, some
from feature_store.audio import Span
from feature_store.errors import InputError

TIER = "tier"
_OTHER_MEANING = "If these columns mean something else, add --segment none."


def with_listed_segments(listing: Listing, tier: str | None) -> Listing:
    """Adds the column `span`, with None for a whole file. Columns that look like times are used or named."""
    clips = listing.clips
    timelike = [name for name in clips if looks_like_time(name) and clips[name].str.contains(r"\d").any()]
    times = segment_times(clips.columns)
    if times and times[1].kind == "duration" and not _counts_from_the_start(clips[times[0].name]):
        times = None
    if times is None:
        _refuse_unclear_times(clips, timelike)
        unused = [f"'{name}'" for name in timelike if not _is_duration(name)]
        note = f"Not used as segments, which need `start` and `end`: the manifest's {some(unused, 12)}."
        return replace(listing, clips=clips.assign(span=None), notes=listing.notes + [note] * bool(unused))
    notes = listing.notes
    if unused := [f"'{name}'" for name in timelike if not TimeColumn.named(name)]:
        notes = [*notes, f"Segments come from '{times[0].name}' and '{times[1].name}', not from {some(unused, 12)}."]
    listing = _on_one_tier(replace(listing, notes=notes), tier)
    clips, (start, end) = listing.clips, times
    _refuse_thousands(clips[[start.name, end.name]], start.unit)
    spans, readable, skipped = [], [], list(listing.skipped)
    for row, name, first, last in clips[["clip", start.name, end.name]].itertuples():
        spans.append(_span(first, last, start, end))
        readable.append(bool(spans[-1]) or (is_blank(first) and (is_blank(last) or end.kind == "duration")))
        if not readable[-1]:
            problem = f"The manifest, row {row}: '{first}' to '{last}' is no segment."
            advice = f"Give a start and a later end, as 75.5 or 1:15.5. {_OTHER_MEANING}"
            skipped.append(UnreadableMarks(name, f"{problem} {advice}"))
    return replace(listing, clips=clips.assign(span=pd.Series(spans, clips.index, object))[readable], skipped=skipped)


def _is_duration(name: str) -> bool:
    column = TimeColumn.named(name)
    return column is not None and column.kind == "duration"


def _counts_from_the_start(starts: pd.Series) -> bool:
    """Beside a duration, a date or a time of day tells when a recording was made."""
    filled = [cell for cell in starts if not is_blank(cell)]
    return all(span_of(cell, cell) and not (":" in cell and cell.replace(":", "").isdecimal()) for cell in filled)


def _span(first: str, last: str, start: TimeColumn, end: TimeColumn) -> Span | None:
    if end.kind != "duration":
        return span_of(first, last, start.unit)
    begins, lasts = seconds(first), seconds(last)
    return None if begins is None or lasts is None else span_of(first, f"{begins + lasts:f}", start.unit)


def _refuse_unclear_times(clips: pd.DataFrame, timelike: list[str]) -> None:
    """One such column tells when a recording was made, unless a recording's rows differ in it."""
    kinds = {column.kind for column in map(TimeColumn.named, timelike) if column}
    differ = len(clips.drop_duplicates(["clip", *timelike])) > clips["clip"].nunique()
    if differ or kinds >= {"start", "end"}:
        names = some((f"'{name}'" for name in timelike), 12)
        raise InputError(
            f"The manifest has {names}. Segments need one `start` and one `end`, in seconds. {_OTHER_MEANING}"
        )


def _refuse_thousands(times: pd.DataFrame, unit: float) -> None:
    cells = times.stack()
    marks = {mark for mark in ".," if cells.str.contains(mark, regex=False).any()}
    if len(marks) > 1 or (unit != 1 and cells.str.contains(r"[.,]\d{3}$").any()):
        raise InputError(
            "The manifest's times may have thousands separators. Write them without, with one decimal mark."
        )


def _on_one_tier(listing: Listing, asked: str | None) -> Listing:
    """ELAN exports the annotations of several recordings as one table, with each row's tier."""
    clips = listing.clips
    if TIER not in clips or (clips[TIER].nunique() < 2 and not asked):
        return listing
    tiers = [Tier(name, [Mark(Span(0, 0), "")]) for name in clips[TIER].unique()]
    chosen = clips[TIER] == choose_tier("The manifest", tiers, asked)
    others = clips[~chosen][["clip", TIER]].itertuples()
    skipped = [Skipped(name, f"another tier: it is on '{tier}' (row {row})") for row, name, tier in others]
    return replace(listing, clips=clips[chosen], skipped=listing.skipped + skipped)
