"""The PS filter of Loseva and Lipinsky: features that vary, and vary with the class. It chooses how many."""

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.selection import Selection
from cry_experiments.selection._scores import fisher_ratios, unit_columns


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    columns = unit_columns(rows.features)
    ranges = np.ptp(columns, axis=0).astype(np.float64)
    variances_within_0_and_1 = np.divide(1 / len(rows), ranges**2, out=np.zeros_like(ranges), where=ranges > 0)
    fitness = (1 / (1 + variances_within_0_and_1) + 1 / (1 + fisher_ratios(rows))) / 2
    return np.flatnonzero(fitness <= max(fitness.mean(), fitness.min()))
