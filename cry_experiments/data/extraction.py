"""Asks the feature store about a table of clips: for features, for how like a cry each is, or where to cut."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from cry_experiments.common.deadline import check_time, with_pace_check
from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate, count_noun
from cry_experiments.config import Segmentation
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.manifest import Manifest, NoCry, PastTheEnd, Skipped, get_spans, list_unusable, segment_name
from feature_store.audio import MAX_CLIP_SECONDS, declared_seconds
from feature_store.errors import InputError
from feature_store.extractors import BaseExtractor, StreamExtractor, Transform, TransformedExtractor
from feature_store.runtime.files import short_digest
from feature_store.runtime.interruptions import interrupted_by
from feature_store.segmenters import EVERYWHERE, Segmenter
from feature_store.segmenters.cries import Cries, CryScore, Hysteresis
from feature_store.segmenters.detector import Detector
from feature_store.store import Clip, Features, FeatureStore

_SAMPLE_SIZE = 100
_MIN_SAMPLE_PER_CLASS = 15
_MAX_CLASSES = 50
"""More labels than these are taken for the values of a number."""

LONG_SECONDS = 60
NO_CRY = "no cry"
NO_CRY_FOUND = f"{NO_CRY}: none was found in it"
_NOT_CUT = "not cut: it lasts over a minute and has no segments. Use a label file, --segment cries or --window"
_SHORT_FILES_TO_OPEN = 50


def extract_features(
    clips: pd.DataFrame, extractor: BaseExtractor, store: FeatureStore, title: str, in_memory: bool = False
) -> Features:
    """Return the clips' features from the store. Those that it lacks are computed, behind a progress bar."""
    # Clips that have been measured before have their files' digests, which saves reading those files again.
    digests = recording_digests(clips["file_sha256"]) if "file_sha256" in clips else [None] * len(clips)
    wanted = list(map(Clip, clips["path"], get_spans(clips), digests))
    with progress_bar(title) as advance, interrupted_by(check_time):
        return store.features(wanted, extractor, with_pace_check(advance), in_memory)


def extract_per_recording(
    clips: pd.DataFrame, extractor: StreamExtractor, store: FeatureStore, title: str
) -> pd.Series:
    """Return what the extractor finds in each whole recording, indexed by the digest of its audio."""
    files = clips[["path", "file_sha256"]].set_axis(recording_digests(clips["audio"]))
    files = files[~files.index.duplicated()].sort_index()

    found = extract_features(files, extractor, store, title, in_memory=True)
    if found.unusable:
        changed = abbreviate(files["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    return pd.Series(found.values, files.index)


def compute_cry_scores(
    clips: pd.DataFrame, detector: Detector, store: FeatureStore, transform: Transform | None = None
) -> pd.Series:
    """Return each clip's `CryScore`, after any `transform`. An unusable clip gets NaN."""
    extractor = TransformedExtractor(CryScore(detector), transform, "-altered") if transform else CryScore(detector)
    found = extract_features(clips, extractor, store, "Listening for cries")
    usable = clips.index.delete(list(found.unusable))
    return pd.Series(found.values.ravel(), usable, float).reindex(clips.index)


def sample_cry_scores(clips: pd.DataFrame, detector: Detector, store: FeatureStore) -> pd.Series:
    """Return the cry scores of a sample of each class, indexed by class. The sample is spread over the recordings."""
    labels = clips.get("label")
    has_classes = labels is not None and pd.api.types.is_string_dtype(labels) and labels.nunique() <= _MAX_CLASSES
    clips = clips.assign(label=labels if has_classes else "").reset_index(drop=True)

    # Digests are as good as random, and the same on every run, so that the store has the sample's scores.
    clips = clips.sort_values("clip", key=lambda names: names.map(short_digest))
    clips = clips.assign(rank_in_file=clips.groupby(["label", "path"], sort=False).cumcount())
    per_class = max(_MIN_SAMPLE_PER_CLASS, _SAMPLE_SIZE // max(clips["label"].nunique(), 1))
    sample = clips.sort_values("rank_in_file", kind="stable").groupby("label").head(per_class)
    return compute_cry_scores(sample, detector, store).set_axis(sample["label"]).dropna()


def are_cries(scores: pd.Series) -> bool:
    """Return whether most clips of each class are cries, given the result of `sample_cry_scores`."""
    share_by_class = (scores > Hysteresis.offset).groupby(level=0).mean()
    return bool((share_by_class > 0.5).all())


# Cutting recordings into clips


def cut_recordings(
    manifest: Manifest, segmentation: Segmentation, segmenter: Segmenter | None, store: FeatureStore
) -> Manifest:
    """Return a row for each clip: the segments that the `segmenter` finds, those that are given, or whole files."""
    if manifest.is_cut:
        return manifest
    if segmenter:
        manifest = _find_segments(manifest, segmenter, store)
    elif segmentation.segment == "given" or manifest.is_segmented:
        manifest = skip_long_recordings(manifest, LONG_SECONDS, _NOT_CUT)
    elif segmentation.segment != "none":
        manifest = _take_whole(manifest)
    return name_segments(manifest)


def name_segments(manifest: Manifest) -> Manifest:
    """If any clip is a segment, give each clip the `file` that it is from, and put a segment's times in its name."""
    if not manifest.is_segmented:
        return manifest
    clips = manifest.clips
    clips = clips[~clips.duplicated(clips.columns.intersection(["clip", "span", "label"]))]  # as overlaps may give
    names = list(map(segment_name, clips["clip"], clips["span"]))
    return replace(manifest, clips=clips.assign(file=clips["clip"], clip=names))


def _find_segments(manifest: Manifest, segmenter: Segmenter, store: FeatureStore) -> Manifest:
    """Cut each recording with the segmenter. Where the corpus gives segments, those are cut further."""
    clips = manifest.clips.reset_index(drop=True)
    found = extract_features(clips[["path"]], segmenter, store, "Cutting", in_memory=True)
    skipped = list_unusable(clips, found.unusable)
    clips = clips.drop(list(found.unusable))

    spans = [
        segmenter.segments(values, given or EVERYWHERE)
        for values, given in zip(found.values, get_spans(clips), strict=True)
    ]
    empty = [name for name, segments in zip(clips["clip"], spans, strict=True) if not segments]
    if isinstance(segmenter, Cries):
        skipped += [NoCry(name, NO_CRY_FOUND) for name in empty]
    else:
        skipped += [PastTheEnd(name, "past the end of its recording") for name in empty]

    clips = clips.assign(span=pd.Series(spans, clips.index, object)).explode("span").dropna(subset="span")
    return replace(manifest, clips=clips, skipped=manifest.skipped + skipped)


def skip_long_recordings(manifest: Manifest, max_seconds: float, reason: str) -> Manifest:
    """Leave out the longer recordings that have no segments, without decoding them."""
    clips = manifest.clips
    rows = zip(clips["path"], get_spans(clips), strict=True)
    is_long = np.array([not span and declared_seconds(path) > max_seconds for path, span in rows], bool)
    skipped = [Skipped(name, reason) for name in clips["clip"][is_long]]
    return replace(manifest, clips=clips[~is_long], skipped=manifest.skipped + skipped)


def _take_whole(manifest: Manifest) -> Manifest:
    """Note any long recordings, and refuse a corpus that is mostly those."""
    clips = manifest.clips
    long_seconds: dict[Path, float] = {}
    short_seconds: list[float] = []
    # Opening every file would slow each run down, so the largest are opened until enough of them are short.
    for path in sorted(filter(Path.is_file, clips["path"]), key=lambda path: -path.stat().st_size):
        seconds = declared_seconds(path)
        if seconds > LONG_SECONDS:
            long_seconds[path] = seconds
        else:
            short_seconds.append(seconds)
        if len(short_seconds) == _SHORT_FILES_TO_OPEN:
            break
    if not long_seconds:
        return manifest

    def describe(paths: Collection[Path]) -> str:
        names = abbreviate(clips["clip"][clips["path"].isin(paths)])
        return f"{count_noun(len(paths), 'recording')} of over a minute ({names})"

    estimated_short_total = (len(clips) - len(long_seconds)) * np.median(short_seconds or [0])
    if sum(long_seconds.values()) > estimated_short_total:
        raise InputError(
            f"The corpus is mostly {describe(long_seconds)}. "
            "Each would become one row, voices, alarms and all. Either:\n"
            "  - add --segment cries, to find the cries in them;\n"
            "  - give segments: `start` and `end` columns in a manifest, or Audacity label files, Praat TextGrids "
            "or ELAN files beside the audio;\n"
            "  - cut them into windows, with --window SECONDS and --hop SECONDS;\n"
            f"  - or add --segment none, to take them whole, if they last up to {MAX_CLIP_SECONDS // 60} minutes."
        )
    whole = [path for path, seconds in long_seconds.items() if seconds <= MAX_CLIP_SECONDS]  # the store refuses others
    if not whole:
        return manifest
    return replace(manifest, notes=[*manifest.notes, f"Taken whole: {describe(whole)}. See --segment."])
