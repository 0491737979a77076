"""How well detectors find the cries that are marked in recordings."""

import numpy as np
import pandas as pd

from cry_experiments.evaluation.intervals import BOOTSTRAP_DRAWS, CV_VARIANCE_INFLATION, Estimate
from feature_store.segmenters.metrics import event_f1, frame_counts, frame_f1


def score_detectors(marked: pd.Series, found: pd.DataFrame) -> pd.DataFrame:
    """Gives `frame_f1` and `event_f1` for each column of `found`, whose cells are a recording's spans."""
    scores = {name: (frame_f1(marked, own), event_f1(marked, own)) for name, own in found.items()}
    return pd.DataFrame.from_dict(scores, "index", columns=["frame_f1", "event_f1"])


def frame_f1_difference(marked: pd.Series, found: pd.Series, reference: pd.Series, groups: pd.Series) -> Estimate:
    """Gives how far `found` is ahead of `reference`, with a 95% interval from a bootstrap over the groups."""
    counts = [[*frame_counts(*own[:2]), *frame_counts(*own[::2])] for own in zip(marked, found, reference, strict=True)]
    by_group = pd.DataFrame(counts).groupby(groups.to_numpy()).sum().to_numpy()
    size = len(by_group)
    weights = np.vstack(
        [np.ones(size), np.random.default_rng(0).multinomial(size, np.ones(size) / size, BOOTSTRAP_DRAWS)]
    )
    shared, total = (weights @ by_group).reshape(-1, 2, 2).T
    differences = np.subtract(*(2 * shared / np.maximum(total, 1)))
    value, draws = float(differences[0]), differences[1:]
    return Estimate(
        value, *(value + CV_VARIANCE_INFLATION**0.5 * (np.quantile(draws, [0.025, 0.975]) - value)).tolist()
    )
