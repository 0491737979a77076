"""The features with the highest one-way ANOVA F."""

import numpy as np

from cry_experiments.corpus.rows import Rows
from cry_experiments.job import Job
from cry_experiments.selection import Selection
from cry_experiments.selection._scores import best, fisher_ratios


def select(rows: Rows, selection: Selection, job: Job) -> np.ndarray:
    return best(fisher_ratios(rows), selection.keep)
