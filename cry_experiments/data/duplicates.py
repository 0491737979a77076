"""Finds the clips that come from one recording, or from duplicates of it."""

import gzip
import json
import zlib
from contextlib import suppress

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.paths import code_fingerprint, home
from cry_experiments.data.groups import link_groups, recording_digests
from cry_experiments.data.metadata import get_metadata
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.runtime.files import arrays_digest, atomic_write, short_digest

# The columns in which an exported table names its audio.
AUDIO_DIGEST = "audio_sha256"
RECORDING_DIGEST = "recording_sha256"


def link_duplicates(clips: pd.DataFrame, peaks: pd.Series) -> pd.DataFrame:
    """Add `recording`, which a file's segments and its duplicates share, and `copied`: whether it has a duplicate.

    `peaks` has the spectrogram peaks of each recording by its digest, and is empty for a table. Whole recordings are
    compared, and not their segments, or one alarm would tie together all infants of a ward.
    """
    recordings = recording_digests(clips["audio"])
    metadata = get_metadata(clips)
    if len(peaks):
        duplicates = peaks.index.to_series().groupby(np.array(_find_duplicate_groups(peaks)))
        recordings = recordings.map(duplicates.transform("min"))
    elif AUDIO_DIGEST in metadata and metadata[AUDIO_DIGEST].all():
        # The rows of an exported table get the folds that their audio does.
        exported = metadata.get(RECORDING_DIGEST, recording_digests(metadata[AUDIO_DIGEST]))
        recordings = exported.groupby(link_groups(exported, recordings)).transform("min")
        clips = clips.assign(audio=metadata[AUDIO_DIGEST])
    elif "file" in clips:
        recordings = link_groups(recordings, clips["file"])

    files = clips.get("file", clips.index.to_series())
    return clips.assign(recording=recordings, copied=files.groupby(recordings).transform("nunique") > 1)


def _find_duplicate_groups(peaks: pd.Series) -> list[int]:
    """Search the same recordings only once, and cache the result. It is gzipped for the sake of the checksum."""
    key = short_digest([arrays_digest(peaks), list(map(len, peaks)), code_fingerprint()])
    path = home() / "copies" / f"{key}.json.gz"
    with suppress(OSError, EOFError, ValueError, zlib.error):
        return json.loads(gzip.decompress(path.read_bytes()))

    with threadpool_limits(1):  # the matrices are so small that threads mostly wait for each other
        groups = group_duplicates(list(peaks))
    with suppress(OSError), atomic_write(path) as temporary:  # a read-only CRY_HOME still serves
        temporary.write_bytes(gzip.compress(json.dumps(groups).encode()))
    return groups
