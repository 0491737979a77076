"""The scores that a model reports after each epoch."""

import numpy as np


def epoch_scores(rows: str, labels: np.ndarray, predicted: np.ndarray) -> dict[str, float]:
    """Precision, recall and F1 are means over the classes in `labels`. The names start with `rows`."""
    classes = labels.max() + 1
    hits, true, answered = (
        np.bincount(values, minlength=classes)[np.unique(labels)]
        for values in (labels[labels == predicted], labels, predicted)
    )
    scores = {
        "accuracy": hits.sum() / len(labels),
        "precision": np.mean(hits / answered.clip(min=1)),
        "recall": np.mean(hits / true),
        "f1": np.mean(2 * hits / (true + answered)),
    }
    return {f"{rows}_{name}": float(value) for name, value in scores.items()}
