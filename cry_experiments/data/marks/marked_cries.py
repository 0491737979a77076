"""The cries that a listener has marked in recordings, which a detector is scored on and fitted to."""

from dataclasses import replace

import pandas as pd

from cry_experiments.common.text import abbreviate
from cry_experiments.config import Segmentation
from cry_experiments.data.manifest import Manifest, drop_repeated_rows
from cry_experiments.data.marks.given_segments import apply_marks, refuse_unreadable_marks
from cry_experiments.data.marks.listed_segments import columns_of_times
from cry_experiments.data.marks.mark import CRY, Mark, typed_as
from feature_store.audio import declared_seconds
from feature_store.errors import InputError


def read_marked_cries(manifest: Manifest, tier: str | None) -> Manifest:
    """Gives a row for each recording that has marks, with the spans of its `cries`, which may be none.

    A mark is a cry if its text says just that, or names a class that the recordings have. Raises InputError for marks
    that can't be used.
    """
    given = apply_marks(Manifest(manifest.clips), Segmentation(tier=tier), None)
    refuse_unreadable_marks(given)
    segments = given.clips.reindex(columns=["clip", "span"]).assign(label=given.clips.get("label", ""))
    whole, segments = segments["clip"][segments["span"].isna()], segments.dropna(subset="span")
    classes = set(map(typed_as, manifest.clips.get("label", ())))
    cry_classes = set() if CRY in classes else classes  # beside a class `cry`, the others are other sounds
    is_cry = pd.Series(
        [Mark(own.span, own.label).is_plain or typed_as(own.label) in cry_classes for own in segments.itertuples()],
        segments.index,
        bool,
    )
    cries = segments[is_cry].groupby("clip")["span"].agg(lambda spans: sorted(set(spans)))
    # The reader gives a recording no row if its label file is empty, or marks only other sounds.
    listed = drop_repeated_rows(Manifest(manifest.clips), columns_of_times(manifest.clips)).clips
    clips = listed[~listed["clip"].isin(whole)].drop_duplicates("clip")
    clips = clips.assign(cries=pd.Series([cries.get(name, []) for name in clips["clip"]], clips.index, object))
    for clip in clips.itertuples():
        if clip.cries and 0 < (seconds := declared_seconds(clip.path)) <= clip.cries[-1].start:
            raise InputError(
                f"{clip.clip} lasts {seconds:.1f} s, and has a cry marked at {clip.cries[-1].start:g} s. "
                "Times are seconds from the start of the file."
            )
    others = sorted(set(segments["label"][~is_cry]))
    note = f"Marks with these texts count as no cries: {abbreviate(others)}. A cry's text is `cry`, or its recording's label."
    return replace(manifest, clips=clips, skipped=[], notes=[note] * bool(others))
