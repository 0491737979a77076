"""Which clips must stay on one side of a split."""

import re

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cry_experiments.common.text import casefold


def subject_key(subject: str) -> str:
    """`Baby_03` and `baby3` may be one infant. Keeping two infants together costs little; parting one leaks."""
    return bare_id(re.sub(r"[\s_./\\:#\u2010-\u2015\u2212-]+", "-", re.sub(r"(?<=\d)\.0$", "", casefold(subject))))


def bare_id(subject: str) -> str:
    """Drops leading zeros and most separators. Stored studies hold a digest of these, so this must not change."""
    return re.sub(r"(?<=\d)\.0$|(?<!\d)0+(?=\d)|(?<!\d)[ _-]|[ _-](?!\d)", "", casefold(subject))


def recording_digests(digests: pd.Series) -> pd.Series:
    """From a segment's digest, that of its recording."""
    return digests.str.replace(":.*", "", regex=True)


def add_groups(clips: pd.DataFrame) -> pd.DataFrame:
    """Adds `group`: a subject, joined with any other that has a copy of one of its recordings.

    A corpus has it already, because clips that it leaves out may join subjects too.
    """
    if "group" in clips:
        return clips.copy()
    subjects = clips["subject"].map(subject_key).where(clips["subject"] != "", clips["recording"])
    return clips.assign(group=linked(clips["recording"], subjects))


def linked(audio: pd.Series, *ties: pd.Series) -> pd.Series:
    """Joins clips that share their audio or any tie's value, directly or through other clips.

    A group is named after its audio, so the name doesn't depend on order, file names or location.
    """
    rows = np.arange(len(audio))
    firsts = [pd.Series(rows).groupby(tie.to_numpy()).transform("first").to_numpy() for tie in (audio, *ties)]
    edges = (np.tile(rows, len(firsts)), np.concatenate(firsts))
    _, component = connected_components(coo_array((np.ones(len(edges[0])), edges), (len(rows),) * 2), directed=False)
    return audio.groupby(component).transform("min").str[:12]
