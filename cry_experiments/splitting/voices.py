"""Checks that a corpus's subject ids describe voices, and not clips."""

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from cry_experiments.data.labels import is_numeric
from cry_experiments.data.rows import block_slices

_MIN_GAIN = 0.2
"""With real ids, the nearest recording has the same id at least this much more often than with shuffled ones."""
_SIGNIFICANCE = 0.001
_MAX_QUERIES = 1000


def check_subject_ids(clips: pd.DataFrame, voices: np.ndarray | None, stated_distinct: bool, option: str) -> str | None:
    """Return the reason why the ids may not keep infants apart, or None.

    `voices` has a row for each clip that describes its sound. With real ids, the recording that sounds most like
    another often has the same id. `stated_distinct` is the user's word that each id is another infant, which is
    given with the command's `option`.
    """
    if (clips["subject"] == "").any():
        return None
    recordings = clips.assign(row=range(len(clips))).drop_duplicates("recording")
    subjects = pd.factorize(recordings["group"])[0]
    labels = np.zeros(len(recordings)) if is_numeric(clips["label"]) else recordings["label"].to_numpy()

    repeated = np.flatnonzero(np.bincount(subjects)[subjects] > 1)
    if not stated_distinct and len(repeated) < len(recordings) / 4:
        return (
            "most recordings have an id of their own, so pieces of one infant's crying could pass as many infants. "
            f"Correct the ids or, if each is another infant, add {option}"
        )
    if voices is None or not len(repeated):
        return None

    queries = repeated[:: 1 + len(repeated) // _MAX_QUERIES]
    nearest = _find_nearest(voices[recordings["row"]], queries)
    matches = int((subjects[nearest] == subjects[queries]).sum())

    # Chance is what ids give when they are shuffled within each class, as clips of a class sound alike whoever cries.
    candidates = (labels == labels[nearest, None]) & (np.arange(len(labels)) != queries[:, None])
    chance = np.mean((candidates & (subjects == subjects[queries, None])).sum(axis=1) / candidates.sum(axis=1))

    # bdtr and bdtrc are the lower and the upper tail of the binomial distribution.
    is_below_real_ids = bdtr(matches, len(queries), chance + _MIN_GAIN * (1 - chance)) < 10 * _SIGNIFICANCE
    is_above_chance = bdtrc(matches - 1, len(queries), chance) < _SIGNIFICANCE
    if is_above_chance or not is_below_real_ids:
        return None
    return (
        f"the subject ids don't describe voices. The most similar recording has the same id for "
        f"{matches / len(queries):.0%} of the clips, and would for {chance:.0%} with shuffled ids. "
        "Check that the ids are infants, and not clip numbers"
    )


def _find_nearest(voices: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """Return, for each query, the other row with the highest cosine similarity."""
    table = pd.DataFrame(voices)
    rows = ((table - table.mean()) / table.std()).fillna(0).clip(-3, 3).to_numpy(np.float32)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-9)

    nearest: list[np.ndarray] = []
    for block in block_slices(len(queries), 256):
        similarities = rows[queries[block]] @ rows.T
        similarities[np.arange(len(similarities)), queries[block]] = -np.inf
        nearest.append(similarities.argmax(axis=1))
    return np.concatenate(nearest)
