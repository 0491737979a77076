"""python -m benchmarks.syn NUMBER FILE: one of the six synthetic tasks of the TabNet paper, as a table.

They come from Chen et al. (2018) and Yoon et al. (2019). Each has 11 standard normal features, of which a few decide.
"""

import sys

import numpy as np
import pandas as pd
from scipy.special import expit

FEATURES_THAT_MATTER = {
    1: (0, 1),
    2: (2, 3, 4, 5),
    3: (6, 7, 8, 9),
    4: (0, 1, 2, 3, 4, 5, 10),
    5: (0, 1, 6, 7, 8, 9, 10),
    6: (2, 3, 4, 5, 6, 7, 8, 9, 10),
}
_BRANCHES = {4: (1, 2), 5: (1, 3), 6: (2, 3)}
"""The task that holds where x10 is negative, and the one that holds elsewhere."""


def log_odds(number: int, x: np.ndarray) -> np.ndarray:
    if number == 1:
        return x[:, 0] * x[:, 1]
    if number == 2:
        return (x[:, 2:6] ** 2).sum(axis=1) - 4
    if number == 3:
        return -10 * np.sin(0.2 * x[:, 6]) + np.abs(x[:, 7]) + x[:, 8] + np.exp(-x[:, 9]) - 2.4
    negative, positive = _BRANCHES[number]
    return np.where(x[:, 10] < 0, log_odds(negative, x), log_odds(positive, x))


def syn_table(number: int, rows: int = 10_000, seed: int = 0) -> pd.DataFrame:
    """Give so many training rows, and as many to test on. Each row is a subject of its own."""
    random = np.random.default_rng(seed)
    x = random.normal(size=(2 * rows, 11))
    labels = np.where(random.random(len(x)) < expit(log_odds(number, x)), "yes", "no")
    table = pd.DataFrame(x, columns=[f"x{column}" for column in range(x.shape[1])])
    subjects = [f"row{row}" for row in range(len(x))]
    return table.assign(label=labels, subject=subjects, partition=np.repeat(["train", "test"], rows))


if __name__ == "__main__":
    syn_table(int(sys.argv[1])).to_csv(sys.argv[2], index=False)
