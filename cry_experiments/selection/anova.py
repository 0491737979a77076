"""The features with the highest one-way ANOVA F."""

import numpy as np

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.selection import Selection
from cry_experiments.selection._scores import best, fisher_ratios


def select(rows: Rows, selection: Selection, context: FitContext) -> np.ndarray:
    return best(fisher_ratios(rows), selection.keep)
