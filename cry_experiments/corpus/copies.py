"""Which clips hold the same sound, or come from the same recording."""

import numpy as np
import pandas as pd

from cry_experiments.corpus.groups import linked, whole_audio
from cry_experiments.corpus.stored import stored
from cry_experiments.text import some
from feature_store.errors import InputError
from feature_store.near_copies import copy_groups
from feature_store.peaks import Peaks
from feature_store.workers import Workers


def with_recordings(clips: pd.DataFrame, workers: Workers) -> pd.DataFrame:
    """Adds each clip's `peaks`, and two names.

    `copies` is shared by copies and near-copies, and is empty for a clip that has none in another file.
    `recording` is shared by those, and by the segments of one file.
    """
    sounds, peaks = _sounds(clips, workers) if "path" in clips else (clips["audio"], None)
    files = clips.get("file", clips.index.to_series())
    copies = sounds.where(files.groupby(sounds).transform("nunique") > 1, "")
    recordings = linked(sounds, whole_audio(clips["audio"])) if "file" in clips else sounds
    return clips.assign(recording=recordings, copies=copies, peaks=peaks)


def _sounds(clips: pd.DataFrame, workers: Workers) -> tuple[pd.Series, pd.Series]:
    distinct = clips.drop_duplicates("audio").sort_values("audio")
    found = stored(distinct, Peaks(), workers, "Listening for copies", in_memory=True)
    if found.unusable:
        changed = some(distinct["path"].iloc[list(found.unusable)])
        raise InputError(f"These files changed while they were being read: {changed}. Try again.")
    audio = distinct["audio"].to_numpy()
    sounds = pd.Series(audio, audio).groupby(np.array(copy_groups(list(found.values)))).transform("min")
    return clips["audio"].map(sounds), clips["audio"].map(pd.Series(found.values, audio))
