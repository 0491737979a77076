"""The segments that a manifest lists in its columns of times."""

from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import abbreviate, is_blank
from cry_experiments.data.manifest import Manifest, Skipped, UnreadableMarks
from cry_experiments.data.marks.label_files import choose_tier
from cry_experiments.data.marks.mark import Mark, Tier, typed_as
from cry_experiments.data.tables.columns import TimeColumn, looks_like_time, segment_times
from cry_experiments.data.times import span_of
from feature_store.audio import Span
from feature_store.errors import InputError

TIER = "tier"
_OTHER_MEANING = "If these columns mean something else, add --segment none."


def with_listed_segments(manifest: Manifest, tier: str | None) -> Manifest:
    """Adds the column `span`, with None for a whole file. Columns that look like times are used or named."""
    clips = manifest.clips
    timelike, times = _timelike(clips), _times(clips)
    if times is None:
        _refuse_unclear_times(clips, timelike)
        unused = [f"'{name}'" for name in timelike if not _is_duration(name)]
        note = f"Not used as segments, which need `start` and `end`: the manifest's {abbreviate(unused, 12)}."
        return replace(manifest, clips=clips.assign(span=None), notes=manifest.notes + [note] * bool(unused))
    notes = manifest.notes
    if unused := [f"'{name}'" for name in timelike if not TimeColumn.named(name)]:
        notes = [
            *notes,
            f"Segments come from '{times[0].name}' and '{times[1].name}', not from {abbreviate(unused, 12)}.",
        ]
    manifest = _on_one_tier(replace(manifest, notes=notes), tier)
    clips, (start, end) = manifest.clips, times
    _refuse_thousands(clips[[start.name, end.name]], start.unit)
    spans, readable, skipped = [], [], list(manifest.skipped)
    for row, name, first, last in clips[["clip", start.name, end.name]].itertuples():
        spans.append(span_of(first, last, start.unit, end.kind == "duration"))
        readable.append(bool(spans[-1]) or (is_blank(first) and (is_blank(last) or end.kind == "duration")))
        if not readable[-1]:
            problem = f"The manifest, row {row}: '{first}' to '{last}' is no segment."
            advice = f"Give a start and a later end, as 75.5 or 1:15.5. {_OTHER_MEANING}"
            skipped.append(UnreadableMarks(name, f"{problem} {advice}"))
    return replace(
        manifest, clips=clips.assign(span=pd.Series(spans, clips.index, object)).loc[readable], skipped=skipped
    )


def columns_of_times(clips: pd.DataFrame) -> list[str]:
    """Returns the columns in which the rows of one recording may differ, as those of its segments do."""
    times = _times(clips)
    return [times[0].name, times[1].name, *clips.columns.intersection([TIER])] if times else _timelike(clips)


def _timelike(clips: pd.DataFrame) -> list[str]:
    return [name for name in clips if looks_like_time(name) and clips[name].str.contains(r"\d").any()]


def _times(clips: pd.DataFrame) -> tuple[TimeColumn, TimeColumn] | None:
    times = segment_times(clips.columns)
    return times if times and (times[1].kind == "end" or _counts_from_the_start(clips[times[0].name])) else None


def _is_duration(name: str) -> bool:
    column = TimeColumn.named(name)
    return column is not None and column.kind == "duration"


def _counts_from_the_start(starts: pd.Series) -> bool:
    """Beside a duration, a date or a time of day tells when a recording was made."""
    filled = [cell for cell in starts if not is_blank(cell)]
    return all(span_of(cell, cell) and not (":" in cell and cell.replace(":", "").isdecimal()) for cell in filled)


def _refuse_unclear_times(clips: pd.DataFrame, timelike: list[str]) -> None:
    """One such column tells when a recording was made, unless a recording's rows differ in it."""
    kinds = {column.kind for column in map(TimeColumn.named, timelike) if column}
    differ = len(clips.drop_duplicates(["clip", *timelike])) > clips["clip"].nunique()
    if differ or kinds >= {"start", "end"}:
        names = abbreviate((f"'{name}'" for name in timelike), 12)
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


def _on_one_tier(manifest: Manifest, asked: str | None) -> Manifest:
    """ELAN exports the annotations of several recordings as one table, with each row's tier."""
    clips = manifest.clips
    if TIER not in clips or (clips[TIER].nunique() < 2 and not asked):
        return manifest
    names = clips[TIER].map(typed_as)
    tiers = [Tier(name, [Mark(Span(0, 0), "")]) for name in clips[TIER][~names.duplicated()]]
    name = choose_tier("The manifest", tiers, asked)
    chosen = names == (name and typed_as(name))
    others = clips[~chosen][["clip", TIER]].itertuples()
    skipped = [Skipped(name, f"another tier: it is on '{tier}' (row {row})") for row, name, tier in others]
    return replace(manifest, clips=clips[chosen], skipped=manifest.skipped + skipped)
