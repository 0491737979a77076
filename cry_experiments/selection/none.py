"""Keeps every feature."""

import numpy as np

from cry_experiments.corpus.rows import Job, Rows


def select(rows: Rows, keep: int, job: Job) -> np.ndarray:
    return np.arange(rows.features.shape[1])
