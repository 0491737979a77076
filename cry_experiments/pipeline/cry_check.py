"""What a model of cries listens for before it answers: whether there is a cry, and where in a long recording.

It keeps a description of its training clips, `TrainingCries`, to tell a cry from other sounds and to cut pieces like
them. The detector finds the cries. Where it finds none in a short clip, the clip's `CryScore` gives a second opinion.
"""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from cry_experiments.config import Segmentation
from cry_experiments.data.extraction import (
    NO_CRY_FOUND,
    are_cries,
    compute_cry_scores,
    cut_recordings,
    extract_features,
    name_segments,
    sample_cry_scores,
    skip_long_recordings,
)
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.manifest import Manifest, NoCry, list_unusable
from cry_experiments.pipeline.episodes import Crying, overlaps
from feature_store.audio import MAX_CLIP_SECONDS, Span
from feature_store.segmenters import EVERYWHERE
from feature_store.segmenters.cries import Hysteresis
from feature_store.store import TOO_LONG, FeatureStore

_SINGLE_CRY_SECONDS = 3
_MAX_LENGTH_RATIO = 3
"""A clip that is so many times as long, or as short, as the typical training clip is unlike it."""
_MIN_SCORE_FLOOR = 0.05
"""Below this score lie 97% of everyday sounds, and 2% of single cries that are cut out at their marks."""


@dataclass(frozen=True)
class TrainingCries:
    """What a model of cries keeps about its training clips.

    Attributes:
        typical_seconds: Their median length.
        longest_seconds: The 95th percentile of their lengths.
        min_score: The `CryScore` from which a clip counts as a cry although the detector finds none in it.
    """

    typical_seconds: float
    longest_seconds: float
    min_score: float

    @classmethod
    def of(cls, clips: pd.DataFrame, spec: FeatureSpec, store: FeatureStore) -> Self | None:
        """Listen to a sample of the training clips, and return None unless most in each class are cries."""
        if not spec.takes_audio:
            return None
        scores = sample_cry_scores(clips, spec.cry_finder.detector, store)
        if not are_cries(scores) and spec.segmentation.segment != "cries":
            return None

        # Short or unusual cries score low, so the bar goes under the lowest of these: to a quarter of their odds.
        low = scores.quantile(0.02)
        min_score = np.clip(low / (4 - 3 * low), _MIN_SCORE_FLOOR, Hysteresis.confident)
        typical, longest = clips["seconds"].quantile([0.5, 0.95])
        return cls(round(typical, 3), round(longest, 3), float(min_score))

    @property
    def long_seconds(self) -> float:
        """The length beyond which a recording is unlike the training clips."""
        return max(_MAX_LENGTH_RATIO * self.typical_seconds, self.longest_seconds, _SINGLE_CRY_SECONDS)

    @property
    def are_single_cries(self) -> bool:
        return self.typical_seconds < _SINGLE_CRY_SECONDS

    def are_longer_than(self, seconds: pd.Series) -> bool:
        """Return whether most clips of these lengths are far shorter than the training clips."""
        return bool(seconds.median() * _MAX_LENGTH_RATIO < self.typical_seconds)

    def pieces(self, crying: Crying, windowed: bool) -> list[Span]:
        """Cover the crying with spans like the training clips: single cries, or stretches of a bout."""
        if self.are_single_cries and not windowed:
            stretches = crying.cries
            length = self.longest_seconds
        else:
            stretches = crying.bouts
            length = self.typical_seconds

        spans = []
        for stretch in stretches:
            n_pieces = int(np.ceil((stretch.end - stretch.start) / length))
            last_start = max(stretch.start, stretch.end - length)
            for start in np.linspace(stretch.start, last_start, n_pieces).tolist():
                spans.append(Span(round(start, 3), round(min(start + length, stretch.end), 3)))
        return [span for span, has_cry in zip(spans, overlaps(spans, crying.cries), strict=True) if has_cry]


def cut_at_cries(
    manifest: Manifest,
    spec: FeatureSpec,
    trained: TrainingCries,
    store: FeatureStore,
    asked: Segmentation,
    any_sound: bool,
) -> tuple[Manifest, dict[str, Crying]]:
    """Cut the recordings as `spec` says, but a long one inside its crying.

    Return the clips, and the crying of each recording that was cut at its cries.
    """
    segmentation = spec.segmentation
    if asked.segment == "none" and not asked.window:  # refused now, and not after the search for cries
        manifest = skip_long_recordings(manifest, MAX_CLIP_SECONDS, TOO_LONG)
    usable, seconds, cries = _find_cries(manifest, spec, store)
    clips = usable.clips
    is_unmarked = _spans_of(clips).isna()

    # Decide which clips to cut at their cries. One with no cry is skipped, unless it can be answered whole.
    is_long = (seconds > trained.long_seconds) & is_unmarked
    may_cut_unasked = not asked.window and asked.segment != "none"
    is_cut = (is_long & may_cut_unasked) | (segmentation.segment == "cries")
    cryless = is_cut & (cries.map(len) == 0)
    if any_sound:
        is_cut &= ~cryless
    else:
        scores = compute_cry_scores(clips[cryless & ~is_long], spec.cry_finder.detector, store)
        is_cut[scores.index[scores >= trained.min_score]] = False
    skipped = usable.skipped + [NoCry(name, NO_CRY_FOUND) for name in clips["clip"][cryless & is_cut]]

    # The others stay whole, or are cut into windows.
    others = Manifest(clips[~is_cut], skipped, manifest.notes)
    if segmentation.window:
        others = cut_recordings(others, segmentation, spec.segmenter, store)
    else:
        others = name_segments(others)
    if not is_cut.any():
        return others, {}

    crying = _gather_crying(clips["clip"][is_cut], seconds[is_cut], cries[is_cut])
    spans = cries[is_cut & ~cryless]
    # A model of whole bouts would take a single cry, with no breath in it, for the more urgent class.
    needs_bouts = asked.segment and not trained.are_single_cries and is_unmarked.all()
    if segmentation.segment != "cries" or needs_bouts:
        names = clips["clip"][spans.index].astype(object)
        spans = names.map(lambda name: trained.pieces(crying[name], windowed=bool(segmentation.window)))
    pieces = name_segments(Manifest(clips.loc[spans.index].assign(span=spans).explode("span")))
    return _join_segments(others, pieces), crying


def mark_cryless(clips: pd.DataFrame, spec: FeatureSpec, trained: TrainingCries, store: FeatureStore) -> pd.Series:
    """Mark the whole clips and the windows that hold no cry. Any other segment was marked or found as one."""
    spans = _spans_of(clips)
    checked = clips[spans.isna() | bool(spec.segmentation.window)]
    files = checked[["path"]].drop_duplicates()
    detected = extract_features(files, spec.cry_finder, store, "Finding cries", in_memory=True)
    usable_paths = np.delete(files["path"], list(detected.unusable))

    cryless = clips.index.to_series().isin(checked.index)
    rows_by_path = checked.groupby("path", sort=False).groups
    for path, detections in zip(usable_paths, detected.values, strict=True):
        rows = rows_by_path[path]
        clip_spans = [span or EVERYWHERE for span in spans[rows]]
        cryless[rows] = ~overlaps(clip_spans, spec.cry_finder.segments(detections))

    is_short = clips.get("seconds", 0) <= trained.long_seconds
    scores = compute_cry_scores(clips[cryless & is_short], spec.cry_finder.detector, store)
    return cryless & (scores.reindex(clips.index).fillna(0) < trained.min_score)


class _Detections(NamedTuple):
    """The clips that could be read, the length of each one's recording, and each one's list of cries."""

    usable: Manifest
    seconds: pd.Series
    cries: pd.Series


def _find_cries(manifest: Manifest, spec: FeatureSpec, store: FeatureStore) -> _Detections:
    clips = manifest.clips.reset_index(drop=True)
    detected = extract_features(clips[["path"]], spec.cry_finder, store, "Finding cries", in_memory=True)
    skipped = manifest.skipped + list_unusable(clips, detected.unusable)
    clips = clips.drop(list(detected.unusable))

    seconds = [recording.seconds for recording in detected.recordings]
    cries = [
        spec.cry_finder.segments(detections, span or EVERYWHERE)
        for detections, span in zip(detected.values, _spans_of(clips), strict=True)
    ]
    return _Detections(
        usable=Manifest(clips, skipped),
        seconds=pd.Series(seconds, clips.index, dtype=float),
        cries=pd.Series(cries, clips.index, dtype=object),
    )


def _gather_crying(names: pd.Series, seconds: pd.Series, cries: pd.Series) -> dict[str, Crying]:
    """Gather the cries by recording, which has several rows if it has several marked segments."""
    by_recording: dict[tuple[str, float], set[Span]] = defaultdict(set)
    for name, length, spans in zip(names, seconds, cries, strict=True):
        by_recording[name, length].update(spans)
    return {name: Crying(sorted(spans), float(length)) for (name, length), spans in by_recording.items()}


def _join_segments(manifest: Manifest, segments: Manifest) -> Manifest:
    clips = manifest.clips
    if not manifest.is_segmented:
        clips = clips.assign(file=clips["clip"], span=None)
    return replace(manifest, clips=pd.concat([clips, segments.clips], ignore_index=True))


def _spans_of(clips: pd.DataFrame) -> pd.Series:
    """Return each clip's span, or None for a whole recording."""
    if "span" in clips:
        return clips["span"]
    return pd.Series([None] * len(clips), clips.index, dtype=object)
