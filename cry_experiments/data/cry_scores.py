"""Whether a corpus's clips are cries, judged by the detector on a sample of each class."""

import pandas as pd

from cry_experiments.data.stored import stored
from feature_store.runtime.files import fingerprint
from feature_store.segmenters.cries import Hysteresis
from feature_store.segmenters.cry_score import CryScore
from feature_store.segmenters.detector import Detector
from feature_store.store import FeatureStore
from feature_store.transformed import Transform, Transformed

_SAMPLE, _SAMPLE_OF_A_CLASS = 100, 15
_MOST_CLASSES = 50
"""More labels than these are taken for the values of a number."""


def cry_scores(
    clips: pd.DataFrame, detector: Detector, store: FeatureStore, alteration: Transform | None = None
) -> pd.Series:
    """Gives each clip's `CryScore`, after any `alteration`, and NaN for one that can't be heard."""
    extractor = Transformed(CryScore(detector), alteration, "-altered") if alteration else CryScore(detector)
    found = stored(clips, extractor, store, "Listening for cries")
    heard = clips.index.delete(list(found.unusable))
    return pd.Series(found.values.ravel(), heard, float).reindex(clips.index)


def sample_cry_scores(clips: pd.DataFrame, detector: Detector, store: FeatureStore) -> pd.Series:
    """Gives the scores of a sample of each class, indexed by class. The sample is spread over the recordings."""
    labels = clips.get("label")
    has_classes = labels is not None and pd.api.types.is_string_dtype(labels) and labels.nunique() <= _MOST_CLASSES
    clips = clips.assign(label=labels if has_classes else "").reset_index(drop=True)
    # Digests are as good as random, and the same on every run, so that the store has the sample's scores.
    clips = clips.sort_values("clip", key=lambda names: names.map(fingerprint))
    clips = clips.assign(turn=clips.groupby(["label", "path"], sort=False).cumcount())
    size = max(_SAMPLE_OF_A_CLASS, _SAMPLE // max(clips["label"].nunique(), 1))
    sample = clips.sort_values("turn", kind="stable").groupby("label").head(size)
    return cry_scores(sample, detector, store).set_axis(sample["label"]).dropna()


def are_cries(scores: pd.Series) -> bool:
    """Whether most of the clips in each class of `sample_cry_scores` are cries."""
    return bool(((scores > Hysteresis.offset).groupby(level=0).mean() > 0.5).all())
