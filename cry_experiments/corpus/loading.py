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
from cry_experiments.corpus.table_features import NO_AUDIO, TABLE, measure_table
from cry_experiments.home import feature_store
from cry_experiments.terminal import progress_bar
from cry_experiments.text import count, folded, some
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from feature_store.near_copies import copy_groups
from feature_store.peaks import Peaks

DEFAULT_FEATURES = "compare13"


def list_clips(source: Source, config: Config) -> Listing:
    return annotate(read_listing(source.path, config.label), config)


def measure_clips(listing: Listing, feature_set: str | None, jobs: int, columns: list[str] | None = None) -> Measured:
    """`columns` are the features that a stored model needs."""
    if listing.features is not None:
        if feature_set not in (None, TABLE):
            raise InputError(f"This is a table of features, and {feature_set} can only be extracted from audio.")
        return measure_table(listing, listing.features, columns)
    if feature_set == TABLE:
        raise InputError(f"{NO_AUDIO} Give it a table with the same columns, or train on the audio.")
    feature_set = feature_set or DEFAULT_FEATURES
    with progress_bar(f"Extracting {feature_set}") as advance:
        found = feature_store().features(list(listing.clips["path"]), load_extractor(feature_set), jobs, advance)
    reasons = listing.clips["path"].map(found.unusable)
    unusable = [Skipped(*entry) for entry in zip(listing.clips["clip"], reasons, strict=True) if pd.notna(entry[1])]
    recordings = pd.DataFrame(map(vars, found.recordings)).rename(columns={"audio_sha256": "audio"})
    clips = listing.clips[reasons.isna()].reset_index(drop=True).assign(**recordings)
    return Measured(clips, found.values, found.names, feature_set, listing.skipped + unusable, found.extracted)


def _with_recordings(clips: pd.DataFrame, jobs: int) -> pd.DataFrame:
    """Adds `recording`, which copies and near-copies share, and each clip's `peaks`."""
    if "path" not in clips:
        return clips.assign(recording=clips["audio"], peaks=None)
    distinct = clips.drop_duplicates("audio").sort_values("audio")
    with progress_bar("Listening for copies") as advance:
        found = feature_store().features(list(distinct["path"]), Peaks(), jobs, advance)
    if found.unusable:
        raise InputError(f"These files changed while they were being read: {some(found.unusable)}. Try again.")
    audio = distinct["audio"].to_numpy()
    recordings = pd.Series(audio, audio).groupby(np.array(copy_groups(list(found.values)))).transform("min")
    return clips.assign(
        recording=clips["audio"].map(recordings), peaks=clips["audio"].map(pd.Series(found.values, audio))
    )


def build_corpus(source: Source, measured: Measured, jobs: int = 1) -> Corpus:
    skipped = list(measured.skipped)
    _require_clips(source, measured.clips, skipped)
    clips = _with_recordings(measured.clips, jobs)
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
