"""How well detectors find the cries that are marked in recordings. Each cell of a series is one recording's spans."""

import numpy as np
import pandas as pd

from cry_experiments.evaluation.intervals import BOOTSTRAP_DRAWS, CV_VARIANCE_INFLATION, Estimate
from feature_store.segmenters.metrics import event_f1, frame_counts, frame_f1


def score_detectors(marked: pd.Series, found: pd.DataFrame) -> pd.DataFrame:
    """Return `frame_f1` and `event_f1` for each detector, which is a column of `found`."""
    scores = {name: (frame_f1(marked, spans), event_f1(marked, spans)) for name, spans in found.items()}
    return pd.DataFrame.from_dict(scores, "index", columns=["frame_f1", "event_f1"])


def frame_f1_difference(marked: pd.Series, found: pd.Series, reference: pd.Series, groups: pd.Series) -> Estimate:
    """Return how far `found` is ahead of `reference`, with a percentile interval from a paired cluster bootstrap.

    The interval is widened as that of any cross-validated score is.
    """
    n_groups = groups.nunique()
    draws = np.random.default_rng(0).multinomial(n_groups, np.ones(n_groups) / n_groups, BOOTSTRAP_DRAWS)
    weights = np.vstack([np.ones(n_groups), draws])  # the first row is the sample itself

    def weighted_f1(detected: pd.Series) -> np.ndarray:
        counts = [list(frame_counts(truth, spans)) for truth, spans in zip(marked, detected, strict=True)]
        by_group = pd.DataFrame(counts).groupby(groups.to_numpy()).sum().to_numpy()
        shared, total = (weights @ by_group).T
        return 2 * shared / np.maximum(total, 1)

    differences = weighted_f1(found) - weighted_f1(reference)
    value = float(differences[0])
    ends = np.quantile(differences[1:], [0.025, 0.975])
    low, high = (value + CV_VARIANCE_INFLATION**0.5 * (ends - value)).tolist()
    return Estimate(value, low, high)
