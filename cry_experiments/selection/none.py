"""Keeps every feature."""

import numpy as np

from cry_experiments.corpus.rows import Rows
from cry_experiments.job import Job


def select(rows: Rows, keep: int, job: Job) -> np.ndarray:
    return np.arange(rows.features.shape[1])
