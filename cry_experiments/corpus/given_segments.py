"""The segments that a corpus names itself: in its manifest, or in label files beside its audio."""

from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from cry_experiments.corpus import label_files
from cry_experiments.corpus.label_files import Mark, read_marks
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.corpus.tables.columns import time_columns
from cry_experiments.corpus.times import span_of
from cry_experiments.text import folded, is_blank, some
from feature_store.audio import Span
from feature_store.errors import InputError


def with_given_segments(listing: Listing) -> Listing:
    """Adds `span` if there are any, with None for a whole file. A label file's text becomes its segment's label."""
    clips = listing.clips
    if "path" not in clips:
        return listing
    beside = cache(_label_files)
    positions, spans, labels, skipped = [], [], [], []
    for position, (name, path, span) in enumerate(zip(clips["clip"], clips["path"], _listed(clips), strict=True)):
        marks = [Mark(span, "")] if span else _marks(path, beside(path.parent))
        if marks == []:
            skipped.append(Skipped(name, "no segments: its label file marks none"))
        for own, label in [(None, "")] if marks is None else {mark: (mark.span, mark.label) for mark in marks}.values():
            positions.append(position)
            spans.append(own)
            labels.append(label)
    if not (any(spans) or skipped):
        return listing
    cut = clips.iloc[positions].assign(span=pd.Series(spans, dtype=object).to_numpy())
    if any(labels):
        cut["label"] = [
            own or inherited for own, inherited in zip(labels, cut.get("label", [""] * len(cut)), strict=True)
        ]
    return replace(listing, clips=cut, skipped=listing.skipped + skipped)


def _listed(clips: pd.DataFrame) -> list[Span | None]:
    starts, ends = time_columns(clips.columns)
    if not (starts or ends):
        return [None] * len(clips)
    advice = "If these columns mean something else, add --segment none."
    if not len(starts) == len(ends) == 1 or starts[0].unit != ends[0].unit:
        names = some(f"'{column.name}'" for column in starts + ends)
        raise InputError(f"The manifest has {names}. Segments need one `start` and one `end`, in seconds. {advice}")
    times = clips[[starts[0].name, ends[0].name]]
    marks = {mark for mark in ".," if times.map(lambda cell: mark in cell).any(axis=None)}  # noqa: B023
    if len(marks) > 1 or (marks and starts[0].unit != 1 and times.stack().str.contains(r"[.,]\d{3}$").any()):
        raise InputError(
            "The manifest's times may have thousands separators. Write them without, with one decimal mark."
        )
    spans = []
    for row, start, end in times.itertuples():
        spans.append(span_of(start, end, starts[0].unit))
        if spans[-1] is None and not (is_blank(start) and is_blank(end)):
            raise InputError(
                f"The manifest, row {row}: '{start}' to '{end}' is no segment. "
                f"Give a start and a later end, as 75.5 or 1:15.5. {advice}"
            )
    return spans


def _label_files(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for entry in folder.glob("*"):
        if entry.suffix.lower() in label_files.SUFFIXES:
            found.setdefault(folded(entry.stem), []).append(entry)
    return found


def _marks(audio: Path, beside: dict[str, list[Path]]) -> list[Mark] | None:
    paths = beside.get(folded(audio.name)) or beside.get(folded(audio.stem), [])
    read = {path.name: marks for path in paths if (marks := read_marks(path)) is not None}
    if len(read) > 1:
        raise InputError(f"{audio} has several label files beside it: {some(sorted(read))}. Keep one.")
    return next(iter(read.values()), None)
