"""Which clips come from one recording, or from copies of it."""

import numpy as np
import pandas as pd

from cry_experiments.corpus.groups import linked, whole_audio
from feature_store.near_copies import copy_groups


def with_recordings(clips: pd.DataFrame, peaks: pd.Series) -> pd.DataFrame:
    """Adds `recording`, which a file's segments and near-copies share, and whether another file is a copy: `copied`.

    Recordings are compared, and not their segments, or one alarm would tie together all infants of a ward.
    """
    recordings = whole_audio(clips["audio"])
    if len(peaks):
        groups = peaks.index.to_series().groupby(np.array(copy_groups(list(peaks))))
        recordings = recordings.map(groups.transform("min"))
    elif "file" in clips:
        recordings = linked(recordings, clips["file"])
    files = clips.get("file", clips.index.to_series())
    return clips.assign(recording=recordings, copied=files.groupby(recordings).transform("nunique") > 1)
