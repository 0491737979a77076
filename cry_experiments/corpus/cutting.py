"""Cuts a listing's recordings into the clips that get a row each."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.config import Cutting
from cry_experiments.corpus.listing import Listing
from cry_experiments.corpus.skipped import NoCry, PastTheEnd, Skipped
from cry_experiments.corpus.stored import stored
from cry_experiments.corpus.times import segment_name
from cry_experiments.text import count, some
from feature_store.audio import declared_seconds
from feature_store.cutters import EVERYWHERE, Cutter
from feature_store.cutters.cries import Cries
from feature_store.cutters.windows import Windows
from feature_store.errors import InputError
from feature_store.measuring import PAST_THE_END
from feature_store.workers import Workers

LONG_SECONDS = 60
NO_CRY = "no cry"
NOT_CUT = "not cut: it lasts over a minute and has no segments. Use a label file, --segment cries or --window"
_SHORT_FILES_TO_OPEN = 50


def cutter_of(cutting: Cutting) -> Cutter | None:
    if cutting.window:
        return Windows(cutting.window, cutting.hop or cutting.window)
    return Cries() if cutting.segment == "cries" else None


def cut(listing: Listing, cutting: Cutting, workers: Workers) -> Listing:
    """If any clip is a segment, each gets the `file` that it is from, and a segment's name says where."""
    if cutter := cutter_of(cutting):
        listing = _found(listing, cutter, workers)
    elif cutting.segment == "given" or "span" in listing.clips:
        listing = _without_long_recordings(listing)
    elif cutting.segment != "none":
        listing = _unless_mostly_long(listing)
    clips = listing.clips
    if "span" not in clips:
        return listing
    clips = clips[~clips.duplicated(clips.columns.intersection(["clip", "span", "label"]))]  # as overlaps may give
    names = list(map(segment_name, clips["clip"], clips["span"]))
    return replace(listing, clips=clips.assign(file=clips["clip"], clip=names))


def _found(listing: Listing, cutter: Cutter, workers: Workers) -> Listing:
    """Where a corpus gives segments, they are cut further."""
    clips = listing.clips.reset_index(drop=True)
    found = stored(clips[["path"]], cutter, workers, "Cutting", in_memory=True)
    skipped = [Skipped(clips["clip"][row], reason) for row, reason in found.unusable.items()]
    clips = clips.drop(list(found.unusable))
    given = clips.get("span", [None] * len(clips))
    spans = [cutter.segments(own, within or EVERYWHERE) for own, within in zip(found.values, given, strict=True)]
    empty = [name for name, own in zip(clips["clip"], spans, strict=True) if not own]
    if isinstance(cutter, Cries):
        skipped += [NoCry(name, f"{NO_CRY}: none was found in it") for name in empty]
    else:
        skipped += [PastTheEnd(name, f"{PAST_THE_END} of its recording") for name in empty]
    clips = clips.assign(span=pd.Series(spans, clips.index, object)).explode("span").dropna(subset="span")
    return replace(listing, clips=clips, skipped=listing.skipped + skipped)


def _without_long_recordings(listing: Listing) -> Listing:
    clips = listing.clips
    spans = clips.get("span", [None] * len(clips))
    long = np.array([not span and is_long(path) for path, span in zip(clips["path"], spans, strict=True)], bool)
    skipped = [Skipped(name, NOT_CUT) for name in clips["clip"][long]]
    return replace(listing, clips=clips[~long], skipped=listing.skipped + skipped)


def _unless_mostly_long(listing: Listing) -> Listing:
    """Opening every file would slow each run down, so the largest are opened until enough of them are short."""
    clips, long, short = listing.clips, dict[Path, float](), list[float]()
    for path in sorted(filter(Path.is_file, clips["path"]), key=lambda path: -path.stat().st_size):
        if (seconds := declared_seconds(path)) > LONG_SECONDS:
            long[path] = seconds
        elif len(short := [*short, seconds]) == _SHORT_FILES_TO_OPEN:
            break
    described = f"{count(len(long), 'recording')} of over a minute ({some(clips['clip'][clips['path'].isin(long)])})"
    if sum(long.values()) > (len(clips) - len(long)) * np.median(short or [0]):
        raise InputError(
            f"The corpus is mostly {described}. Each would become one row, voices, alarms and all. Either:\n"
            "  - add --segment cries, to find the cries in them;\n"
            "  - give segments: `start` and `end` columns in a manifest, or Audacity label files, Praat TextGrids "
            "or ELAN files beside the audio;\n"
            "  - cut them into windows, with --window SECONDS and --hop SECONDS;\n"
            "  - or add --segment none, to take them whole."
        )
    return replace(listing, notes=listing.notes + [f"Taken whole: {described}. See --segment."] * bool(long))


def is_long(source: Path | bytes) -> bool:
    return declared_seconds(source) > LONG_SECONDS
