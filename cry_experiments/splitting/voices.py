"""Whether a corpus's subject ids describe voices, and not clips."""

import numpy as np
import pandas as pd
from scipy.special import bdtr, bdtrc

from cry_experiments.data.labels import is_numeric
from cry_experiments.data.rows import block_slices

_LEAST_GAIN = 0.2
"""With real ids, the nearest recording has the same id at least this much more often than with shuffled ones."""
_SIGNIFICANCE = 0.001
_MOST_QUERIES = 1000


def check_subject_ids(clips: pd.DataFrame, voices: np.ndarray | None, stated_distinct: bool) -> str | None:
    """Gives the reason why the ids may not keep infants apart, or None. `voices` has a row for each clip."""
    if (clips["subject"] == "").any():
        return None
    recordings = clips.assign(row=range(len(clips))).drop_duplicates("recording")
    subjects, labels = pd.factorize(recordings["group"])[0], recordings["label"].to_numpy()
    labels = np.zeros(len(labels)) if is_numeric(clips["label"]) else labels
    repeated = np.flatnonzero(np.bincount(subjects)[subjects] > 1)
    if not stated_distinct and len(repeated) < len(recordings) / 4:
        return (
            "most recordings have an id of their own, so pieces of one infant's crying could pass as many infants. "
            "Correct the ids or, if each is another infant, add --distinct-subjects"
        )
    if voices is None or not len(repeated):
        return None
    queries = repeated[:: 1 + len(repeated) // _MOST_QUERIES]
    nearest = _nearest(voices[recordings["row"]], queries)
    same = int((subjects[nearest] == subjects[queries]).sum())
    # Shuffled within each class, because clips of a class sound alike whoever cries.
    others = (labels == labels[nearest, None]) & (np.arange(len(labels)) != queries[:, None])
    shuffled = np.mean((others & (subjects == subjects[queries, None])).sum(axis=1) / others.sum(axis=1))
    too_few = bdtr(same, len(queries), shuffled + _LEAST_GAIN * (1 - shuffled)) < 10 * _SIGNIFICANCE
    if not too_few or bdtrc(same - 1, len(queries), shuffled) < _SIGNIFICANCE:
        return None
    return (
        f"the subject ids don't describe voices. The most similar recording has the same id for "
        f"{same / len(queries):.0%} of the clips, and would for {shuffled:.0%} with shuffled ids. "
        "Check that the ids are infants, and not clip numbers"
    )


def _nearest(voices: np.ndarray, queries: np.ndarray) -> np.ndarray:
    """For each query, the other row with the highest cosine similarity."""
    rows = pd.DataFrame(voices)
    rows = ((rows - rows.mean()) / rows.std()).fillna(0).clip(-3, 3).to_numpy(np.float32)
    rows = rows / np.linalg.norm(rows, axis=1, keepdims=True).clip(min=1e-9)
    nearest = []
    for block in block_slices(len(queries), 256):
        similarities = rows[queries[block]] @ rows.T
        similarities[np.arange(len(similarities)), queries[block]] = -np.inf
        nearest.append(similarities.argmax(axis=1))
    return np.concatenate(nearest)
