"""Cuts a manifest's recordings into the clips that get a row each."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.config import Segmentation
from cry_experiments.data.extraction import extract_features
from cry_experiments.data.manifest import Manifest, NoCry, PastTheEnd, Skipped, list_unusable
from cry_experiments.data.times import segment_name
from feature_store.audio import declared_seconds
from feature_store.errors import InputError
from feature_store.segmenters import EVERYWHERE, Segmenter
from feature_store.segmenters.cries import Cries
from feature_store.store import FeatureStore

LONG_SECONDS = 60
NO_CRY = "no cry"
NO_CRY_FOUND = f"{NO_CRY}: none was found in it"
NOT_CUT = "not cut: it lasts over a minute and has no segments. Use a label file, --segment cries or --window"
_SHORT_FILES_TO_OPEN = 50


def cut_recordings(
    manifest: Manifest, segmentation: Segmentation, segmenter: Segmenter | None, store: FeatureStore
) -> Manifest:
    """Gives a row for each clip: the segments that the `segmenter` finds, those that are given, or whole files."""
    if segmenter:
        manifest = _found(manifest, segmenter, store)
    elif segmentation.segment == "given" or manifest.is_segmented:
        manifest = _without_long_recordings(manifest)
    elif segmentation.segment != "none":
        manifest = _unless_mostly_long(manifest)
    return name_segments(manifest)


def name_segments(manifest: Manifest) -> Manifest:
    """If any clip is a segment, each gets the `file` that it is from, and a segment's name says where."""
    clips = manifest.clips
    if "span" not in clips:
        return manifest
    clips = clips[~clips.duplicated(clips.columns.intersection(["clip", "span", "label"]))]  # as overlaps may give
    names = list(map(segment_name, clips["clip"], clips["span"]))
    return replace(manifest, clips=clips.assign(file=clips["clip"], clip=names))


def _found(manifest: Manifest, segmenter: Segmenter, store: FeatureStore) -> Manifest:
    """Where a corpus gives segments, they are cut further."""
    clips = manifest.clips.reset_index(drop=True)
    found = extract_features(clips[["path"]], segmenter, store, "Cutting", in_memory=True)
    skipped = list_unusable(clips, found.unusable)
    clips = clips.drop(list(found.unusable))
    given = clips.get("span", [None] * len(clips))
    spans = [segmenter.segments(own, within or EVERYWHERE) for own, within in zip(found.values, given, strict=True)]
    empty = [name for name, own in zip(clips["clip"], spans, strict=True) if not own]
    if isinstance(segmenter, Cries):
        skipped += [NoCry(name, NO_CRY_FOUND) for name in empty]
    else:
        skipped += [PastTheEnd(name, "past the end of its recording") for name in empty]
    clips = clips.assign(span=pd.Series(spans, clips.index, object)).explode("span").dropna(subset="span")
    return replace(manifest, clips=clips, skipped=manifest.skipped + skipped)


def _without_long_recordings(manifest: Manifest) -> Manifest:
    clips = manifest.clips
    spans = clips.get("span", [None] * len(clips))
    long = np.array([not span and is_long(path) for path, span in zip(clips["path"], spans, strict=True)], bool)
    skipped = [Skipped(name, NOT_CUT) for name in clips["clip"][long]]
    return replace(manifest, clips=clips[~long], skipped=manifest.skipped + skipped)


def _unless_mostly_long(manifest: Manifest) -> Manifest:
    """Opening every file would slow each run down, so the largest are opened until enough of them are short."""
    clips, long, short = manifest.clips, dict[Path, float](), list[float]()
    for path in sorted(filter(Path.is_file, clips["path"]), key=lambda path: -path.stat().st_size):
        if (seconds := declared_seconds(path)) > LONG_SECONDS:
            long[path] = seconds
        elif len(short := [*short, seconds]) == _SHORT_FILES_TO_OPEN:
            break
    described = (
        f"{count_noun(len(long), 'recording')} of over a minute ({abbreviate(clips['clip'][clips['path'].isin(long)])})"
    )
    if sum(long.values()) > (len(clips) - len(long)) * np.median(short or [0]):
        raise InputError(
            f"The corpus is mostly {described}. Each would become one row, voices, alarms and all. Either:\n"
            "  - add --segment cries, to find the cries in them;\n"
            "  - give segments: `start` and `end` columns in a manifest, or Audacity label files, Praat TextGrids "
            "or ELAN files beside the audio;\n"
            "  - cut them into windows, with --window SECONDS and --hop SECONDS;\n"
            "  - or add --segment none, to take them whole."
        )
    return replace(manifest, notes=manifest.notes + [f"Taken whole: {described}. See --segment."] * bool(long))


def is_long(source: Path | bytes) -> bool:
    return declared_seconds(source) > LONG_SECONDS
