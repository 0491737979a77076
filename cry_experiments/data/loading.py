"""The one way from what the user asked for to a `Corpus`: read, annotate, extract, and look for duplicates."""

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
from cry_experiments.data.manifest import Conflicting, Manifest, Skipped, get_spans
from cry_experiments.data.marks.given_segments import apply_marks, check_marks_are_readable, require_marks
from cry_experiments.data.metadata import METADATA_PREFIX, drop_feature_columns, select_shareable_metadata
from cry_experiments.data.sources import Source, locate
from feature_store.errors import InputError
from feature_store.fingerprints.peaks import Peaks
from feature_store.recording_statistics import SECONDS_PER_ROW, RecordingStatistics
from feature_store.store import FeatureStore


def load_corpus(
    config: Config, spec: FeatureSpec, store: FeatureStore, check: Callable[[pd.DataFrame], object] | None = None
) -> Corpus:
    """Load the corpus that `config.data` names, with the features of the `spec`.

    `check` is given the labelled clips, so that it can refuse them before anything is extracted.
    """
    source = locate(config.data)
    manifest = read_labelled_clips(source, config, spec)
    if check is not None:
        check(manifest.clips)
    manifest = spec.extract(manifest, store.with_by_products(Peaks(), RecordingStatistics()))
    _require_clips(source, manifest)

    peaks = pd.Series(dtype=object)
    statistics = np.empty((0, 0))
    if manifest.kind == "audio":
        peaks = extract_per_recording(manifest.clips, Peaks(), store, "Listening for copies")
        statistics = _extract_statistics(manifest.clips, store)
    clips = add_groups(link_duplicates(manifest.clips, peaks))
    clips = clips.sort_values(["audio", "subject", "clip"], key=lambda column: column.map(casefold))

    is_conflicting = clips.groupby("audio")["label"].transform("nunique") > 1
    conflicting = clips[is_conflicting]
    manifest = replace(manifest, clips=clips[~is_conflicting], skipped=manifest.skipped + _list_conflicts(conflicting))
    _require_clips(source, manifest)

    named_columns = (*config.use_columns, *config.confounds, *config.log_columns)
    clips = drop_feature_columns(manifest.clips, manifest.feature_names, keep=named_columns)
    metadata = clips.filter(regex=f"^{METADATA_PREFIX}")
    shareable = select_shareable_metadata(clips, config.log_columns)
    manifest = replace(manifest, clips=clips.drop(columns=metadata.columns).join(shareable))

    corpus = Corpus(
        **vars(manifest),
        source=source,
        spec=spec.resolved(manifest),
        conflicting=conflicting,
        metadata=metadata,
        peaks=peaks,
        statistics=statistics,
    )
    say(corpus.describe())
    return corpus


def read_labelled_clips(source: Source, config: Config, spec: FeatureSpec) -> Manifest:
    """Return the source's labelled clips, in the segments that it marks. No audio is decoded yet."""
    manifest = apply_marks(source.read(config.label), spec.segmentation, config.label, config.classes)
    check_marks_are_readable(manifest)
    require_marks(manifest, config)
    return annotate(manifest, config)


def _extract_statistics(clips: pd.DataFrame, store: FeatureStore) -> np.ndarray:
    """Return a row for each clip. A segment holds no pauses, so it gets the row of its recording that it starts in."""
    by_recording = extract_per_recording(clips, RecordingStatistics(), store, "Listening to the background")
    statistics: list[np.ndarray] = []
    for rows, span in zip(by_recording[recording_digests(clips["audio"])], get_spans(clips), strict=True):
        row = int(span.start // SECONDS_PER_ROW) if span else 0
        statistics.append(rows[min(row, len(rows) - 1)])
    return np.array(statistics)


def _list_conflicts(conflicting: pd.DataFrame) -> list[Skipped]:
    skipped: list[Skipped] = []
    for _, duplicates in conflicting.groupby("audio"):
        names = duplicates["clip"] + " (" + duplicates["label"].astype("str") + ")"
        reason = f"conflicting labels: the same audio is {abbreviate(names)}"
        skipped += [Conflicting(clip, reason) for clip in duplicates["clip"]]
    return skipped


def _require_clips(source: Source, manifest: Manifest) -> None:
    if manifest.clips.empty:
        reasons = abbreviate(f"{clip} ({reason})" for clip, reason in manifest.skipped)
        left_out = f"{count_noun(len(manifest.skipped), 'clip')} left out: {reasons}"
        raise InputError(f"{source.path} has no usable, labelled clips. {left_out}.")
