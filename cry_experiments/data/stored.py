"""A table's clips in the feature store."""

import pandas as pd

from cry_experiments.data.groups import recording_digests
from cry_experiments.home import feature_store
from cry_experiments.progress import progress_bar
from cry_experiments.text import some
from feature_store.errors import InputError
from feature_store.extractors import BaseExtractor, StreamExtractor
from feature_store.runtime.workers import Workers
from feature_store.store import Clip, Features


def of_recordings(clips: pd.DataFrame, listener: StreamExtractor, workers: Workers, title: str) -> pd.Series:
    """Gives what the listener finds in each whole recording, by the digest of its audio. A feature table has none."""
    if "path" not in clips:
        return pd.Series(dtype=object)
    files = (
        clips[["path"]]
        .assign(digest=recording_digests(clips["file_sha256"]))
        .set_axis(recording_digests(clips["audio"]))
    )
    files = files[~files.index.duplicated()].sort_index()
    found = stored(files, listener, workers, title, in_memory=True)
    if found.unusable:
        changed = some(files["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    return pd.Series(found.values, files.index)


def stored(
    clips: pd.DataFrame, measure: BaseExtractor, workers: Workers, title: str, in_memory: bool = False
) -> Features:
    """What is missing is computed, behind a progress bar with the `title`."""
    spans, digests = (clips.get(name, [None] * len(clips)) for name in ("span", "digest"))
    asked = list(map(Clip, clips["path"], spans, digests))
    with progress_bar(title) as advance:
        return feature_store().features(asked, measure, workers, advance, in_memory)
