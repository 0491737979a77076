"""Keeps every feature."""

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.selection import Selection


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    return np.arange(rows.features.shape[1])
