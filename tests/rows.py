"""Generated rows to fit models and selectors on."""

from copy import deepcopy

import numpy as np
from threadpoolctl import threadpool_limits

from cry_experiments.common.progress import FitContext
from cry_experiments.data.rows import Rows
from cry_experiments.evaluation.task import Classification
from cry_experiments.training.fitting import fit_predictor


def blobs(rows, classes=3, width=40, seed=0):
    """Four informative columns, on scales as uneven as ComParE's."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % classes
    features = rng.normal(size=(rows, width))
    features[:, :4] += 3 * np.eye(4)[labels] + labels[:, None]
    return _rows((features * np.logspace(-4, 9, width)).astype(np.float32), labels)


def spectrograms(rows, classes=3, seed=0):
    """Clips of any length. Some frames are loud, and the higher the class, the more bands are louder still."""
    rng = np.random.default_rng(seed)
    labels = np.arange(rows) % classes

    def clip(label):
        loud = rng.random((rng.integers(20, 40), 1)) < 0.7
        return (rng.normal(scale=8, size=(len(loud), 12)) + loud * (40 + 20 * (np.arange(12) < 4 * label))).astype("f")

    return _rows(np.fromiter(map(clip, labels), object), labels)


def _rows(features, labels):
    return Rows.of(features, np.array(list("abcd"))[labels], np.arange(len(labels)) // 6)


def fitted(model, rows, context=None):
    with threadpool_limits(1):
        return fit_predictor(model, Classification(rows.classes), deepcopy(rows), context or FitContext()).predictor
