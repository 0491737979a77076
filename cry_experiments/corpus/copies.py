"""Which clips come from one recording, or from copies of it."""

import numpy as np
import pandas as pd

from cry_experiments.corpus.groups import linked, whole_audio
from cry_experiments.corpus.stored import stored
from cry_experiments.text import some
from feature_store.errors import InputError
from feature_store.near_copies import copy_groups
from feature_store.peaks import Peaks
from feature_store.workers import Workers


def peaks_of(clips: pd.DataFrame, workers: Workers) -> pd.Series:
    """By the digest of each recording. A feature table has none.

    Recordings are compared, and not their segments, or one alarm would tie together all infants of a ward.
    """
    if "path" not in clips:
        return pd.Series(dtype=object)
    distinct = clips[["path"]].set_axis(whole_audio(clips["audio"])).sort_index()
    distinct = distinct[~distinct.index.duplicated()]
    found = stored(distinct, Peaks(), workers, "Listening for copies", in_memory=True)
    if found.unusable:
        changed = some(distinct["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    return pd.Series(found.values, distinct.index)


def with_recordings(clips: pd.DataFrame, peaks: pd.Series) -> pd.DataFrame:
    """Adds `recording`, which a file's segments and near-copies share, and whether another file is a copy: `copied`."""
    recordings = whole_audio(clips["audio"])
    if len(peaks):
        groups = peaks.index.to_series().groupby(np.array(copy_groups(list(peaks))))
        recordings = recordings.map(groups.transform("min"))
    elif "file" in clips:
        recordings = linked(recordings, clips["file"])
    files = clips.get("file", clips.index.to_series())
    return clips.assign(recording=recordings, copied=files.groupby(recordings).transform("nunique") > 1)
