"""Reads the cries that a listener has marked in recordings, which a detector is scored on and fitted to."""

from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import abbreviate
from cry_experiments.config import Segmentation
from cry_experiments.data.manifest import Manifest, drop_repeated_rows
from cry_experiments.data.marks.given_segments import apply_marks, check_marks_are_readable
from cry_experiments.data.marks.listed_segments import find_key_columns
from cry_experiments.data.marks.mark import CRY, Mark, name_key
from feature_store.audio import declared_seconds
from feature_store.errors import InputError


def read_marked_cries(manifest: Manifest, tier: str | None) -> Manifest:
    """Return a row for each recording that has marks, with the spans of its `cries`, which may be none.

    A mark is a cry if its text says just that, or names a class that the recordings have. Marks that can't be used
    raise an `InputError`.
    """
    marked = apply_marks(Manifest(manifest.clips), Segmentation.parse({"tier": tier}), None)
    check_marks_are_readable(marked)
    segments = marked.clips.reindex(columns=["clip", "span"]).assign(label=marked.clips.get("label", ""))
    unmarked = segments["clip"][segments["span"].isna()]
    segments = segments.dropna(subset="span")

    classes = set(map(name_key, manifest.clips.get("label", ())))
    cry_classes = set() if CRY in classes else classes  # beside a class `cry`, the others are other sounds
    marks = [Mark(segment.span, segment.label) for segment in segments.itertuples()]
    is_cry = pd.Series([mark.is_plain or name_key(mark.text) in cry_classes for mark in marks], segments.index, bool)
    cries = segments[is_cry].groupby("clip")["span"].agg(lambda spans: sorted(set(spans)))

    # `apply_marks` gives a recording no row if its label file is empty, or marks only other sounds.
    listed = drop_repeated_rows(Manifest(manifest.clips), find_key_columns(manifest.clips)).clips
    clips = listed[~listed["clip"].isin(unmarked)].drop_duplicates("clip")
    clips = clips.assign(cries=pd.Series([cries.get(name, []) for name in clips["clip"]], clips.index, object))
    _check_cries_are_inside(clips)

    notes: list[str] = []
    if other_texts := sorted(set(segments["label"][~is_cry])):
        notes.append(
            f"Marks with these texts count as no cries: {abbreviate(other_texts)}. "
            "A cry's text is `cry`, or its recording's label."
        )
    return replace(manifest, clips=clips, skipped=[], notes=notes)


def _check_cries_are_inside(recordings: pd.DataFrame) -> None:
    for recording in recordings.itertuples():
        if not recording.cries:
            continue
        seconds = declared_seconds(recording.path)
        last_start = recording.cries[-1].start
        if 0 < seconds <= last_start:
            raise InputError(
                f"{recording.clip} lasts {seconds:.1f} s, and has a cry marked at {last_start:g} s. "
                "Times are seconds from the start of the file."
            )
