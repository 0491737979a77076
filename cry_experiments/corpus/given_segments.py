"""The segments that a corpus names itself: in its manifest, or in label files beside its audio."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import pandas as pd

from cry_experiments.corpus import label_files
from cry_experiments.corpus.label_files import Mark, read_marks
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.mark_texts import with_marks_as_labels
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.corpus.tables.columns import time_columns
from cry_experiments.corpus.times import span_of
from cry_experiments.text import count, folded, is_blank, some
from feature_store.audio import Span
from feature_store.errors import InputError
from feature_store.measuring import PAST_THE_END

_OTHER_MEANING = "If these columns mean something else, add --segment none."


def with_given_segments(listing: Listing, label: str = "label", classes: Iterable[str] = ()) -> Listing:
    """Adds `span` if there are any, with None for a whole file.

    `label` is the column that is to be predicted. `classes` are any that are known beside the recordings' own.
    """
    clips = listing.clips
    if "path" not in clips:
        return listing
    beside, named = cache(_label_files), clips.get(label_files.COLUMN, [""] * len(clips))
    found = [
        [Mark(span, "")] if span else _named_marks(Path(name)) if name else _marks(path, beside(path.parent))
        for path, span, name in zip(clips["path"], _listed(clips), named, strict=True)
    ]
    if not (any(found) or any(named)):  # where no file marks anything, an empty one is no label file
        return listing
    marked = clips.assign(mark=pd.Series([own and list(dict.fromkeys(own)) for own in found], clips.index, object))
    empty = [own == [] for own in found]
    skipped = [Skipped(name, "no segments: its label file marks none") for name in clips["clip"][empty]]
    segments = marked[[not own for own in empty]].explode("mark")
    return with_marks_as_labels(replace(listing, clips=segments, skipped=listing.skipped + skipped), label, classes)


def segment_columns(clips: pd.DataFrame) -> list[str]:
    times = [column.name for own in time_columns(clips.columns) for column in own]
    return [*times, *clips.columns.intersection([label_files.COLUMN])]


def refuse_times_past_the_end(clips: pd.DataFrame, skipped: list[Skipped]) -> None:
    """If many recordings have them, they are times of day, or say where clips that are cut already came from."""
    late = [each for each in skipped if each.reason.startswith(PAST_THE_END)]
    if late and len(files := {each.file for each in late}) > max(1, clips["file"].nunique() / 5):
        raise InputError(
            f"{count(len(files), 'recording')} have segments past their end, such as {late[0].clip}. "
            "Times are seconds from the start of the file. If they mean something else, add --segment none."
        )


def _listed(clips: pd.DataFrame) -> list[Span | None]:
    starts, ends = time_columns(clips.columns)
    if not (starts and ends) and not ((starts or ends) and clips["clip"].duplicated().any()):
        return [None] * len(clips)  # alone, such a column tells when a recording was made
    if not len(starts) == len(ends) == 1 or starts[0].unit != ends[0].unit:
        names = some(f"'{column.name}'" for column in starts + ends)
        raise InputError(
            f"The manifest has {names}. Segments need one `start` and one `end`, in seconds. {_OTHER_MEANING}"
        )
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
                f"Give a start and a later end, as 75.5 or 1:15.5. {_OTHER_MEANING}"
            )
    return spans


def _label_files(folder: Path) -> dict[str, list[Path]]:
    found: dict[str, list[Path]] = {}
    for entry in folder.glob("*"):
        if entry.suffix.lower() in label_files.SUFFIXES:
            found.setdefault(folded(entry.stem), []).append(entry)
    return found


def _named_marks(path: Path) -> list[Mark]:
    if (marks := read_marks(path)) is None:
        raise InputError(f"{path} is no label file. A label is a start, an end and a text, parted by tabs.")
    return marks


def _marks(audio: Path, beside: dict[str, list[Path]]) -> list[Mark] | None:
    paths = beside.get(folded(audio.name)) or beside.get(folded(audio.stem), [])
    read = {path.name: marks for path in paths if (marks := read_marks(path)) is not None}
    if len(read) > 1:
        raise InputError(f"{audio} has several label files beside it: {some(sorted(read))}. Keep one.")
    return next(iter(read.values()), None)
