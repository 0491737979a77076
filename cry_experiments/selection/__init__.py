"""Feature selection. Each public file here defines `select`, and its name is the value for `--select`."""

from collections.abc import Callable

import numpy as np

from cry_experiments.corpus.rows import Rows
from cry_experiments.job import Job
from feature_store.plugins import load_plugin

Selector = Callable[[Rows, int, Job], np.ndarray]
"""From training rows and the most features to keep, the positions of those kept, in order."""


def load_selector(name: str) -> Selector:
    return load_plugin(__name__, "selection method", name).select
