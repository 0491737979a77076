"""What a cry model listens for before it answers: whether there is a cry, and where in a long recording."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.config import Segmentation
from cry_experiments.data.extraction import are_cries, compute_cry_scores, extract_features, sample_cry_scores
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.manifest import Manifest, NoCry, list_unusable
from cry_experiments.data.segmentation import NO_CRY_FOUND, cut_recordings, name_segments
from cry_experiments.pipeline.episodes import Crying, overlaps
from feature_store.audio import Span
from feature_store.segmenters import EVERYWHERE
from feature_store.segmenters.cries import Hysteresis
from feature_store.store import FeatureStore


def cut_at_cries(
    manifest: Manifest,
    spec: FeatureSpec,
    trained: TrainingCries,
    store: FeatureStore,
    asked: Segmentation,
    any_sound: bool,
) -> tuple[Manifest, dict[str, Crying]]:
    """Cuts as `spec` says, but a long recording inside its crying. Also gives the crying of those that are so cut."""
    way, clips = spec.segmentation, manifest.clips.reset_index(drop=True)
    found = extract_features(clips[["path"]], spec.cry_finder, store, "Finding cries", in_memory=True)
    skipped = manifest.skipped + list_unusable(clips, found.unusable)
    clips = clips.drop(list(found.unusable))
    marks = _spans(clips)
    seconds = pd.Series([recording.seconds for recording in found.recordings], clips.index, float)
    long = (seconds > trained.long_seconds) & marks.isna()
    is_cut = (long & (not asked.window and asked.segment != "none")) | (way.segment == "cries")
    cries = pd.Series(
        [spec.cry_finder.segments(own, mark or EVERYWHERE) for own, mark in zip(found.values, marks, strict=True)],
        clips.index,
        object,
    )
    cryless = is_cut & (cries.map(len) == 0)
    if any_sound:
        is_cut &= ~cryless
    else:
        missed = compute_cry_scores(clips[cryless & ~long], spec.cry_finder.detector, store) >= trained.min_score
        is_cut[missed.index[missed]] = False
    skipped += [NoCry(name, NO_CRY_FOUND) for name in clips["clip"][cryless & is_cut]]

    rest = Manifest(clips[~is_cut], skipped, manifest.notes)
    rest = cut_recordings(rest, way, spec.segmenter, store) if way.window else name_segments(rest)
    if not is_cut.any():
        return rest, {}
    whole = rest.clips if rest.is_segmented else rest.clips.assign(file=rest.clips["clip"], span=None)
    heard = defaultdict[tuple[str, float], set[Span]](set)
    for row in clips.index[is_cut]:
        heard[clips["clip"][row], seconds[row]].update(cries[row])
    crying = {name: Crying(sorted(own), float(length)) for (name, length), own in heard.items()}
    pieces = cries[is_cut & ~cryless]
    # A model of whole bouts would take a single cry, with no breath in it, for the more urgent class.
    if way.segment != "cries" or (asked.segment and not trained.are_single_cries and marks.isna().all()):
        pieces = (
            clips["clip"][pieces.index].astype(object).map(lambda name: trained.pieces(crying[name], bool(way.window)))
        )
    parts = name_segments(Manifest(clips.loc[pieces.index].assign(span=pieces).explode("span"))).clips
    return replace(rest, clips=pd.concat([whole, parts], ignore_index=True)), crying


def without_a_cry(clips: pd.DataFrame, spec: FeatureSpec, trained: TrainingCries, store: FeatureStore) -> pd.Series:
    """Marks the whole clips and the windows that hold no cry. Any other segment was marked or found as one."""
    spans = _spans(clips)
    checked = clips[spans.isna() | bool(spec.segmentation.window)]
    files = checked[["path"]].drop_duplicates()
    found = extract_features(files, spec.cry_finder, store, "Finding cries", in_memory=True)
    cryless = clips.index.to_series().isin(checked.index)
    rows_of = checked.groupby("path", sort=False).groups
    for path, own in zip(np.delete(files["path"], list(found.unusable)), found.values, strict=True):
        within = [span or EVERYWHERE for span in spans[rows_of[path]]]
        cryless[rows_of[path]] = ~overlaps(within, spec.cry_finder.segments(own))
    short = clips.get("seconds", 0) <= trained.long_seconds
    missed = compute_cry_scores(clips[cryless & short], spec.cry_finder.detector, store)
    return cryless & (missed.reindex(clips.index).fillna(0) < trained.min_score)


def _spans(clips: pd.DataFrame) -> pd.Series:
    return clips["span"] if "span" in clips else pd.Series([None] * len(clips), clips.index, object)


_SINGLE_CRY_SECONDS = 3
_TIMES_AS_LONG = 3
_LOWEST_MIN_SCORE = 0.05
"""Below this score lie 97% of everyday sounds, and 2% of single cries that are cut out at their marks."""


@dataclass(frozen=True)
class TrainingCries:
    typical_seconds: float
    longest_seconds: float
    """Of the clips, but for their longest twentieth."""
    min_score: float
    """The `CryScore` from which a clip counts as a cry although the detector finds none in it."""

    @classmethod
    def of(cls, clips: pd.DataFrame, spec: FeatureSpec, store: FeatureStore) -> Self | None:
        """Listens to a sample of the training clips, and gives None unless most in each class are cries."""
        if not spec.takes_audio:
            return None
        scores = sample_cry_scores(clips, spec.cry_finder.detector, store)
        if not are_cries(scores) and spec.segmentation.segment != "cries":
            return None
        # Short or unusual cries score low, so the bar goes under the lowest of these: to a quarter of their odds.
        low = scores.quantile(0.02)
        min_score = np.clip(low / (4 - 3 * low), _LOWEST_MIN_SCORE, Hysteresis.confident)
        typical, longest = clips["seconds"].quantile([0.5, 0.95])
        return cls(round(typical, 3), round(longest, 3), float(min_score))

    @property
    def long_seconds(self) -> float:
        """A recording that lasts longer than this is unlike the training clips."""
        return max(_TIMES_AS_LONG * self.typical_seconds, self.longest_seconds, _SINGLE_CRY_SECONDS)

    @property
    def are_single_cries(self) -> bool:
        return self.typical_seconds < _SINGLE_CRY_SECONDS

    def are_longer_than(self, seconds: pd.Series) -> bool:
        """Whether most clips of these lengths are far shorter than the training clips."""
        return bool(seconds.median() * _TIMES_AS_LONG < self.typical_seconds)

    def pieces(self, crying: Crying, windowed: bool) -> list[Span]:
        """Covers the crying with spans like the training clips: single cries, or stretches of a bout."""
        single = self.are_single_cries and not windowed
        length = self.longest_seconds if single else self.typical_seconds
        spans = [
            Span(round(start, 3), round(min(start + length, end), 3))
            for first, end in (crying.cries if single else crying.bouts)
            for start in np.linspace(first, max(first, end - length), int(np.ceil((end - first) / length))).tolist()
        ]
        return [span for span, has_cry in zip(spans, overlaps(spans, crying.cries), strict=True) if has_cry]
