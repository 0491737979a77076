"""Keeps every feature."""

import numpy as np

from cry_experiments.corpus.rows import Rows
from cry_experiments.job import Job
from cry_experiments.selection import Selection


def select(rows: Rows, selection: Selection, job: Job) -> np.ndarray:
    return np.arange(rows.features.shape[1])
