"""A table's clips in the feature store."""

import pandas as pd

from cry_experiments.common.deadline import with_pace_check
from cry_experiments.common.progress import progress_bar
from cry_experiments.common.text import abbreviate
from cry_experiments.data.groups import recording_digests
from feature_store.errors import InputError
from feature_store.extractors import BaseExtractor, StreamExtractor
from feature_store.store import Clip, Features, FeatureStore


def of_recordings(clips: pd.DataFrame, extractor: StreamExtractor, store: FeatureStore, title: str) -> pd.Series:
    """Gives what the extractor finds in each whole recording, by the digest of its audio."""
    files = (
        clips[["path"]]
        .assign(digest=recording_digests(clips["file_sha256"]))
        .set_axis(recording_digests(clips["audio"]))
    )
    files = files[~files.index.duplicated()].sort_index()
    found = stored(files, extractor, store, title, in_memory=True)
    if found.unusable:
        changed = abbreviate(files["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    return pd.Series(found.values, files.index)


def stored(
    clips: pd.DataFrame, extractor: BaseExtractor, store: FeatureStore, title: str, in_memory: bool = False
) -> Features:
    """What is missing is computed, behind a progress bar with the `title`."""
    spans, digests = (clips.get(name, [None] * len(clips)) for name in ("span", "digest"))
    asked = list(map(Clip, clips["path"], spans, digests))
    with progress_bar(title) as advance:
        return store.features(asked, extractor, with_pace_check(advance), in_memory)
