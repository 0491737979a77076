"""How often answers like a given one were right on unseen subjects."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

_MOST_BINS, _CLIPS_IN_A_BIN = 3, 30


@dataclass(frozen=True)
class Reliability:
    """Out-of-fold answers, counted by the class that was answered, its probability, and the true class."""

    edges: list[list[float]]
    """For each class that is answered, the probabilities that part its bins."""
    counts: list[list[list[int]]]

    @classmethod
    def of(cls, predictions: pd.DataFrame, classes: Sequence[str]) -> Self:
        edges, counts = [], []
        for name in classes:
            own = predictions[predictions["predicted"] == name]
            bins = int(np.clip(len(own) // _CLIPS_IN_A_BIN, 1, _MOST_BINS))
            edges.append(np.unique(own[f"p_{name}"].quantile(np.arange(1, bins) / bins)).tolist())
            table = np.zeros((len(edges[-1]) + 1, len(classes)), int)
            np.add.at(
                table, (np.searchsorted(edges[-1], own[f"p_{name}"]), pd.Index(classes).get_indexer(own["label"])), 1
            )
            counts.append(table.tolist())
        return cls(edges, counts)

    def __call__(self, answered: np.ndarray, probabilities: np.ndarray, prevalence: dict[int, float]) -> np.ndarray:
        """Takes the classes' positions. `prevalence` may give one class's share in another population."""
        clips = np.concatenate(self.counts).sum(axis=0)
        weights = np.ones(len(clips))
        for positive, share in prevalence.items():
            weights[:] = (1 - share) / max(clips.sum() - clips[positive], 1)
            weights[positive] = share / max(clips[positive], 1)
        shares = np.full(len(answered), np.nan)
        for code in np.unique(answered):
            own = answered == code
            weighted = (
                np.array(self.counts[code])[np.searchsorted(self.edges[code], probabilities[own, code])] * weights
            )
            with np.errstate(invalid="ignore"):  # no held-out clip got such an answer
                shares[own] = weighted[:, code] / weighted.sum(axis=1)
        return shares
