"""Asks the feature store about a table of clips: for any extractor's features, or for how much each is like a cry."""

import pandas as pd

from cry_experiments.common.deadline import with_pace_check
from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate
from cry_experiments.data.groups import recording_digests
from cry_experiments.data.manifest import get_spans
from feature_store.errors import InputError
from feature_store.extractors import BaseExtractor, StreamExtractor, Transform, TransformedExtractor
from feature_store.runtime.files import short_digest
from feature_store.segmenters.cries import CryScore, Hysteresis
from feature_store.segmenters.detector import Detector
from feature_store.store import Clip, Features, FeatureStore

_SAMPLE_SIZE = 100
_MIN_SAMPLE_PER_CLASS = 15
_MAX_CLASSES = 50
"""More labels than these are taken for the values of a number."""


def extract_features(
    clips: pd.DataFrame, extractor: BaseExtractor, store: FeatureStore, title: str, in_memory: bool = False
) -> Features:
    """Return the clips' features from the store. Those that it lacks are computed, behind a progress bar."""
    digests = clips.get("digest", [None] * len(clips))
    wanted = list(map(Clip, clips["path"], get_spans(clips), digests))
    with progress_bar(title) as advance:
        return store.features(wanted, extractor, with_pace_check(advance), in_memory)


def extract_per_recording(
    clips: pd.DataFrame, extractor: StreamExtractor, store: FeatureStore, title: str
) -> pd.Series:
    """Return what the extractor finds in each whole recording, indexed by the digest of its audio."""
    files = clips[["path"]].assign(digest=recording_digests(clips["file_sha256"]))
    files = files.set_axis(recording_digests(clips["audio"]))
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
