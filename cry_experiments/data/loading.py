"""From a configuration to a corpus, through the feature store."""

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.data.annotations import annotate
from cry_experiments.data.copies import with_recordings
from cry_experiments.data.corpus import Corpus
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.groups import recording_digests, with_groups
from cry_experiments.data.manifest import Manifest, Measured
from cry_experiments.data.marks.given_segments import (
    refuse_times_past_the_end,
    refuse_unreadable_marks,
    require_marks,
    with_given_segments,
)
from cry_experiments.data.marks.listed_segments import columns_of_times
from cry_experiments.data.readers import read_manifest_at
from cry_experiments.data.repeats import once_each
from cry_experiments.data.segmentation import cut, segmenter_of
from cry_experiments.data.skipped import Skipped
from cry_experiments.data.sources import Source
from cry_experiments.data.stored import of_recordings, stored
from cry_experiments.data.table_features import NO_AUDIO, TABLE, measure_table
from cry_experiments.text import count, folded, some
from feature_store.errors import InputError
from feature_store.feature_set import FeatureSet
from feature_store.fingerprints.peaks import Peaks
from feature_store.recording_statistics import SECONDS_IN_A_ROW, RecordingStatistics
from feature_store.runtime.workers import Workers

DEFAULT_FEATURES = "compare13"


def list_clips(source: Source, config: Config) -> Manifest:
    return annotate(list_unannotated(source, config), config)


def list_unannotated(source: Source, config: Config) -> Manifest:
    manifest = read_manifest_at(source.path, config.label)
    if manifest.features is not None:
        return manifest
    if config.segment == "none":
        return once_each(manifest)
    manifest = once_each(manifest, columns_of_times(manifest.clips))
    manifest = with_given_segments(manifest, config.tier, config.label, config.classes)
    refuse_unreadable_marks(manifest)
    require_marks(manifest, config)
    return manifest


def measure_clips(manifest: Manifest, spec: FeatureSpec, workers: Workers = Workers()) -> Measured:
    if manifest.features is not None:
        if spec.features not in (None, TABLE):
            raise InputError(f"This is a table of features, and {spec.features} can only be extracted from audio.")
        if segmenter_of(spec.segmentation):
            raise InputError(
                "This is a table of features, and only audio can be cut. Leave out --segment and --window."
            )
        return measure_table(manifest, manifest.features, spec)
    if spec.features == TABLE:
        raise InputError(f"{NO_AUDIO} Give it a table with the same columns, or train on the audio.")
    wanted = FeatureSet.parse(spec.features or DEFAULT_FEATURES, spec.framewise, spec.level)
    manifest = cut(manifest, spec.segmentation, workers)
    found = wanted.join(
        [stored(manifest.clips, each, workers, f"Extracting {each.name}") for each in wanted.extractors]
    )
    clips = manifest.clips.reset_index(drop=True)
    unusable = [Skipped(clips["clip"][row], reason) for row, reason in sorted(found.unusable.items())]
    skipped = manifest.skipped + unusable
    refuse_times_past_the_end(clips, skipped)
    recordings = pd.DataFrame(map(vars, found.recordings)).rename(columns={"audio_sha256": "audio"})
    clips = clips.drop(list(found.unusable)).reset_index(drop=True).assign(**recordings)
    return Measured(clips, found.values, found.names, str(wanted), skipped, found.extracted, manifest.notes)


def build_corpus(source: Source, measured: Measured, workers: Workers = Workers()) -> Corpus:
    skipped = list(measured.skipped)
    _require_clips(source, measured.clips, skipped)
    peaks = of_recordings(measured.clips, Peaks(), workers, "Listening for copies")
    clips = with_groups(with_recordings(measured.clips, peaks))
    clips = clips.sort_values(["audio", "subject", "clip"], key=lambda column: column.map(folded))
    conflicting = clips.groupby("audio")["label"].transform("nunique") > 1
    for _, copies in clips[conflicting].groupby("audio"):
        reason = f"conflicting labels: the same audio is {some(copies['clip'] + ' (' + copies['label'] + ')')}"
        skipped += [Skipped(clip, reason) for clip in copies["clip"]]
    _require_clips(source, clips[~conflicting], skipped)
    return Corpus(
        source=source,
        clips=clips[~conflicting],
        conflicting=clips[conflicting],
        features=measured.features,
        feature_names=measured.feature_names,
        feature_set=measured.feature_set,
        peaks=peaks,
        skipped=skipped,
        notes=measured.notes,
        statistics=_statistics(measured.clips, workers) if "path" in clips else None,
        unvetted_columns=measured.unvetted_columns,
    )


def _statistics(clips: pd.DataFrame, workers: Workers) -> np.ndarray:
    """A segment has no pauses of its own, so it gets the row of its recording that it starts in."""
    found = of_recordings(clips, RecordingStatistics(), workers, "Listening to the background")
    spans = clips.get("span", [None] * len(clips))
    return np.array(
        [
            rows[min(int(span.start // SECONDS_IN_A_ROW), len(rows) - 1) if span else 0]
            for rows, span in zip(found[recording_digests(clips["audio"])], spans, strict=True)
        ]
    )


def _require_clips(source: Source, clips: pd.DataFrame, skipped: list[Skipped]) -> None:
    if clips.empty:
        reasons = some(f"{clip} ({reason})" for clip, reason in skipped)
        left_out = f"{count(len(skipped), 'clip')} left out: {reasons}"
        raise InputError(f"{source.path} has no usable, labelled clips. {left_out}.")
