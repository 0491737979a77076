"""The one way from what the user asked for to a corpus: read, annotate, extract, and look for copies."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.common.progress import say
from cry_experiments.common.text import abbreviate, casefold, count_noun
from cry_experiments.config import Config
from cry_experiments.data.annotations import annotate
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.duplicates import link_duplicates
from cry_experiments.data.extraction import extract_per_recording
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.groups import add_groups, recording_digests
from cry_experiments.data.manifest import Conflicting, Manifest
from cry_experiments.data.marks.given_segments import (
    apply_marks,
    refuse_unreadable_marks,
    require_marks,
)
from cry_experiments.data.metadata import METADATA_PREFIX, shareable_metadata, without_features
from cry_experiments.data.sources import Source, locate
from feature_store.errors import InputError
from feature_store.fingerprints.peaks import Peaks
from feature_store.recording_statistics import SECONDS_PER_ROW, RecordingStatistics
from feature_store.store import FeatureStore


def load_corpus(
    config: Config, spec: FeatureSpec, store: FeatureStore, check: Callable[[pd.DataFrame], object] = len
) -> Corpus:
    """`check` is given the labelled clips, so that it can refuse them before anything is extracted."""
    source = locate(config.data)
    labelled = read_labelled_clips(source, config, spec)
    check(labelled.clips)
    manifest = spec.extract(labelled, store.with_by_products(Peaks(), RecordingStatistics()))
    _require_clips(source, manifest)
    peaks, statistics = pd.Series(dtype=object), np.empty((0, 0))
    if manifest.kind == "audio":
        peaks = extract_per_recording(manifest.clips, Peaks(), store, "Listening for copies")
        statistics = _statistics(manifest.clips, store)
    clips = add_groups(link_duplicates(manifest.clips, peaks))
    clips = clips.sort_values(["audio", "subject", "clip"], key=lambda column: column.map(casefold))
    conflicting, skipped = clips.groupby("audio")["label"].transform("nunique") > 1, list(manifest.skipped)
    for _, copies in clips[conflicting].groupby("audio"):
        reason = f"conflicting labels: the same audio is {abbreviate(copies['clip'] + ' (' + copies['label'].astype('str') + ')')}"
        skipped += [Conflicting(clip, reason) for clip in copies["clip"]]
    manifest = replace(manifest, clips=clips[~conflicting], skipped=skipped)
    _require_clips(source, manifest)
    described = without_features(manifest.clips, manifest.feature_names, config)
    metadata = described.filter(regex=f"^{METADATA_PREFIX}")
    shareable = shareable_metadata(described, config.log_columns)
    manifest = replace(manifest, clips=described.drop(columns=metadata.columns).join(shareable))
    corpus = Corpus(
        **vars(manifest),
        source=source,
        spec=spec.resolved(manifest),
        conflicting=clips[conflicting],
        metadata=metadata,
        peaks=peaks,
        statistics=statistics,
    )
    say(corpus.census())
    return corpus


def read_labelled_clips(source: Source, config: Config, spec: FeatureSpec) -> Manifest:
    manifest = apply_marks(source.read(config.label), spec.segmentation, config.label, config.classes)
    refuse_unreadable_marks(manifest)
    require_marks(manifest, config)
    return annotate(manifest, config)


def _statistics(clips: pd.DataFrame, store: FeatureStore) -> np.ndarray:
    """A segment has no pauses of its own, so it gets the row of its recording that it starts in."""
    found = extract_per_recording(clips, RecordingStatistics(), store, "Listening to the background")
    spans = clips.get("span", [None] * len(clips))
    return np.array(
        [
            rows[min(int(span.start // SECONDS_PER_ROW), len(rows) - 1) if span else 0]
            for rows, span in zip(found[recording_digests(clips["audio"])], spans, strict=True)
        ]
    )


def _require_clips(source: Source, manifest: Manifest) -> None:
    if manifest.clips.empty:
        reasons = abbreviate(f"{clip} ({reason})" for clip, reason in manifest.skipped)
        left_out = f"{count_noun(len(manifest.skipped), 'clip')} left out: {reasons}"
        raise InputError(f"{source.path} has no usable, labelled clips. {left_out}.")
