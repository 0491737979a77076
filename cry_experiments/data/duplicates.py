"""Which clips come from one recording, or from copies of it."""

import gzip
import json
import zlib
from contextlib import suppress

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from cry_experiments.common.paths import code_fingerprint, home
from cry_experiments.data.groups import linked, recording_digests
from cry_experiments.data.metadata import get_metadata
from feature_store.fingerprints.duplicates import group_duplicates
from feature_store.runtime.files import arrays_digest, atomic_write, short_digest

AUDIO_DIGEST, RECORDING_DIGEST = "audio_sha256", "recording_sha256"
"""Columns of an exported table."""


def link_duplicates(clips: pd.DataFrame, peaks: pd.Series) -> pd.DataFrame:
    """Adds `recording`, which a file's segments and near-copies share, and whether another file is a copy: `copied`.

    Recordings are compared, and not their segments, or one alarm would tie together all infants of a ward.
    """
    recordings, exported = recording_digests(clips["audio"]), get_metadata(clips).get(AUDIO_DIGEST)
    if len(peaks):
        groups = peaks.index.to_series().groupby(np.array(_remembered_copy_groups(peaks)))
        recordings = recordings.map(groups.transform("min"))
    elif exported is not None and exported.all():  # the table's rows then get the folds that their audio does
        own = get_metadata(clips).get(RECORDING_DIGEST, recording_digests(exported))
        recordings, clips = own.groupby(linked(own, recordings)).transform("min"), clips.assign(audio=exported)
    elif "file" in clips:
        recordings = linked(recordings, clips["file"])
    files = clips.get("file", clips.index.to_series())
    return clips.assign(recording=recordings, copied=files.groupby(recordings).transform("nunique") > 1)


def _remembered_copy_groups(peaks: pd.Series) -> list[int]:
    """Searches the same recordings only once. The file is gzipped for the sake of its checksum."""
    searched = [arrays_digest(peaks), [len(own) for own in peaks], code_fingerprint()]
    path = home() / "copies" / f"{short_digest(searched)}.json.gz"
    with suppress(OSError, EOFError, ValueError, zlib.error):
        return json.loads(gzip.decompress(path.read_bytes()))
    with threadpool_limits(1):  # its matrices are so small that threads mostly wait for each other
        groups = group_duplicates(list(peaks))
    with suppress(OSError), atomic_write(path) as temporary:  # a read-only CRY_HOME still serves
        temporary.write_bytes(gzip.compress(json.dumps(groups).encode()))
    return groups
