"""A table of features with nothing wrong in it."""

import numpy as np
import pandas as pd


def feature_table(path):
    """Three classes from 20 subjects. Each of twelve measures tells a little of the label."""
    rng, labels = np.random.default_rng(0), np.arange(180) % 3
    measures = rng.normal(size=(180, 12)) + 1.4 * (np.arange(12) % 3 == labels[:, None])
    table = pd.DataFrame(measures).add_prefix("measure")
    names = np.array(["hunger", "pain", "tiredness"])[labels]
    table.assign(label=names, subject=[f"infant{row // 9}" for row in range(180)]).to_csv(path, index=False)
    return path
