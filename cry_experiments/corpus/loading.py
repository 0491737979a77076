"""From a configuration to a corpus, through the feature store."""

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.corpus.annotations import annotate
from cry_experiments.corpus.corpus import Corpus
from cry_experiments.corpus.listing import Listing, Measured
from cry_experiments.corpus.readers import read_listing
from cry_experiments.corpus.skipped import Skipped
from cry_experiments.corpus.sources import Source
from cry_experiments.corpus.stored import stored
from cry_experiments.corpus.table_features import NO_AUDIO, TABLE, measure_table
from cry_experiments.text import count, folded, some
from feature_store.errors import InputError
from feature_store.feature_set import FeatureSet
from feature_store.near_copies import copy_groups
from feature_store.peaks import Peaks
from feature_store.workers import Workers

DEFAULT_FEATURES = "compare13"


def list_clips(source: Source, config: Config) -> Listing:
    return annotate(read_listing(source.path, config.label), config)


def measure_clips(
    listing: Listing,
    feature_set: str | None,
    workers: Workers,
    columns: list[str] | None = None,
    framewise: bool = False,
) -> Measured:
    """`columns` are the features that a stored model needs."""
    if listing.features is not None:
        if feature_set not in (None, TABLE):
            raise InputError(f"This is a table of features, and {feature_set} can only be extracted from audio.")
        return measure_table(listing, listing.features, columns)
    if feature_set == TABLE:
        raise InputError(f"{NO_AUDIO} Give it a table with the same columns, or train on the audio.")
    wanted = FeatureSet.parse(feature_set or DEFAULT_FEATURES, framewise)
    found = wanted.join([stored(listing.clips, each, workers, f"Extracting {each.name}") for each in wanted.extractors])
    clips = listing.clips.reset_index(drop=True)
    unusable = [Skipped(clips["clip"][row], reason) for row, reason in sorted(found.unusable.items())]
    recordings = pd.DataFrame(map(vars, found.recordings)).rename(columns={"audio_sha256": "audio"})
    clips = clips.drop(list(found.unusable)).reset_index(drop=True).assign(**recordings)
    skipped = listing.skipped + unusable
    return Measured(clips, found.values, found.names, str(wanted), skipped, found.extracted, listing.notes)


def _with_recordings(clips: pd.DataFrame, workers: Workers) -> pd.DataFrame:
    """Adds `recording`, which copies and near-copies share, and each clip's `peaks`."""
    if "path" not in clips:
        return clips.assign(recording=clips["audio"], peaks=None)
    distinct = clips.drop_duplicates("audio").sort_values("audio")
    found = stored(distinct, Peaks(), workers, "Listening for copies", in_memory=True)
    if found.unusable:
        changed = some(distinct["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    audio = distinct["audio"].to_numpy()
    recordings = pd.Series(audio, audio).groupby(np.array(copy_groups(list(found.values)))).transform("min")
    return clips.assign(
        recording=clips["audio"].map(recordings), peaks=clips["audio"].map(pd.Series(found.values, audio))
    )


def build_corpus(source: Source, measured: Measured, workers: Workers = Workers()) -> Corpus:
    skipped = list(measured.skipped)
    _require_clips(source, measured.clips, skipped)
    clips = _with_recordings(measured.clips, workers)
    clips = clips.sort_values(["audio", "subject", "clip"], key=lambda column: column.map(folded))
    peaks = clips.pop("peaks")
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
        peaks=peaks[~conflicting].dropna(),
        skipped=skipped,
        notes=measured.notes,
    )


def _require_clips(source: Source, clips: pd.DataFrame, skipped: list[Skipped]) -> None:
    if clips.empty:
        reasons = some(f"{clip} ({reason})" for clip, reason in skipped)
        left_out = f"{count(len(skipped), 'clip')} left out: {reasons}"
        raise InputError(f"{source.path} has no usable, labelled clips. {left_out}.")
