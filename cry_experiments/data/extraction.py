"""A table's clips in the feature store."""

import pandas as pd

from cry_experiments.common.deadline import with_pace_check
from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate
from cry_experiments.data.groups import recording_digests
from feature_store.errors import InputError
from feature_store.extractors import BaseExtractor, StreamExtractor, Transform, TransformedExtractor
from feature_store.runtime.files import short_digest
from feature_store.segmenters.cries import CryScore, Hysteresis
from feature_store.segmenters.detector import Detector
from feature_store.store import Clip, Features, FeatureStore


def extract_per_recording(
    clips: pd.DataFrame, extractor: StreamExtractor, store: FeatureStore, title: str
) -> pd.Series:
    """Gives what the extractor finds in each whole recording, by the digest of its audio."""
    files = (
        clips[["path"]]
        .assign(digest=recording_digests(clips["file_sha256"]))
        .set_axis(recording_digests(clips["audio"]))
    )
    files = files[~files.index.duplicated()].sort_index()
    found = extract_features(files, extractor, store, title, in_memory=True)
    if found.unusable:
        changed = abbreviate(files["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    return pd.Series(found.values, files.index)


def extract_features(
    clips: pd.DataFrame, extractor: BaseExtractor, store: FeatureStore, title: str, in_memory: bool = False
) -> Features:
    """What is missing is computed, behind a progress bar with the `title`."""
    spans, digests = (clips.get(name, [None] * len(clips)) for name in ("span", "digest"))
    asked = list(map(Clip, clips["path"], spans, digests))
    with progress_bar(title) as advance:
        return store.features(asked, extractor, with_pace_check(advance), in_memory)


_SAMPLE, _SAMPLE_OF_A_CLASS = 100, 15
_MOST_CLASSES = 50
"""More labels than these are taken for the values of a number."""


def compute_cry_scores(
    clips: pd.DataFrame, detector: Detector, store: FeatureStore, alteration: Transform | None = None
) -> pd.Series:
    """Gives each clip's `CryScore`, after any `alteration`, and NaN for one that can't be heard."""
    extractor = TransformedExtractor(CryScore(detector), alteration, "-altered") if alteration else CryScore(detector)
    found = extract_features(clips, extractor, store, "Listening for cries")
    heard = clips.index.delete(list(found.unusable))
    return pd.Series(found.values.ravel(), heard, float).reindex(clips.index)


def sample_cry_scores(clips: pd.DataFrame, detector: Detector, store: FeatureStore) -> pd.Series:
    """Gives the scores of a sample of each class, indexed by class. The sample is spread over the recordings."""
    labels = clips.get("label")
    has_classes = labels is not None and pd.api.types.is_string_dtype(labels) and labels.nunique() <= _MOST_CLASSES
    clips = clips.assign(label=labels if has_classes else "").reset_index(drop=True)
    # Digests are as good as random, and the same on every run, so that the store has the sample's scores.
    clips = clips.sort_values("clip", key=lambda names: names.map(short_digest))
    clips = clips.assign(turn=clips.groupby(["label", "path"], sort=False).cumcount())
    size = max(_SAMPLE_OF_A_CLASS, _SAMPLE // max(clips["label"].nunique(), 1))
    sample = clips.sort_values("turn", kind="stable").groupby("label").head(size)
    return compute_cry_scores(sample, detector, store).set_axis(sample["label"]).dropna()


def are_cries(scores: pd.Series) -> bool:
    """Whether most of the clips in each class of `sample_cry_scores` are cries."""
    return bool(((scores > Hysteresis.offset).groupby(level=0).mean() > 0.5).all())
