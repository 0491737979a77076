"""Finds the groups of clips that must stay on one side of a split."""

import re

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from cry_experiments.common.text import casefold


def add_groups(clips: pd.DataFrame) -> pd.DataFrame:
    """Add `group`: a subject, joined with any other that has a duplicate of one of its recordings.

    A corpus's clips keep the group that they have, because clips that it left out may join subjects too.
    """
    if "group" in clips:
        return clips.copy()
    subjects = clips["subject"].map(subject_key).where(clips["subject"] != "", clips["recording"])
    return clips.assign(group=link_groups(clips["recording"], subjects))


def link_groups(digests: pd.Series, ties: pd.Series) -> pd.Series:
    """Return a group for each clip. Clips that share a digest or a tie are joined, directly or through others.

    A group is named after its audio's digests, so the name doesn't depend on order, file names or location.
    """
    rows = np.arange(len(digests))
    # Each row gets an edge to the first row with the same digest, and one to the first with the same tie.
    first_rows = [pd.Series(rows).groupby(key.to_numpy()).transform("first").to_numpy() for key in (digests, ties)]
    edges = (np.tile(rows, 2), np.concatenate(first_rows))
    graph = coo_array((np.ones(2 * len(rows)), edges), shape=(len(rows), len(rows)))
    _, components = connected_components(graph, directed=False)
    return digests.groupby(components).transform("min").str[:12]


def subject_key(subject: str) -> str:
    """Return a key that the spellings of one id share, such as `Baby_03` and `baby3`.

    Keeping two infants together costs little, while parting one leaks.
    """
    without_decimal = re.sub(r"(?<=\d)\.0$", "", casefold(subject))
    return bare_id(re.sub(r"[\s_./\\:#\u2010-\u2015\u2212-]+", "-", without_decimal))


def bare_id(subject: str) -> str:
    """Drop leading zeros and most separators. Stored studies hold a digest of these, so this must not change."""
    return re.sub(r"(?<=\d)\.0$|(?<!\d)0+(?=\d)|(?<!\d)[ _-]|[ _-](?!\d)", "", casefold(subject))


def recording_digests(digests: pd.Series) -> pd.Series:
    """Return the digest of each clip's recording, which a segment's digest starts with."""
    return digests.str.replace(":.*", "", regex=True)
