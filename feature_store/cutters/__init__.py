"""Ways to cut a recording into segments. The store keeps what they find as it keeps features."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from feature_store.audio import Span
from feature_store.extractors import Measure

EVERYWHERE = Span(0, np.inf)


class Cutter(Measure):
    framewise = True

    def feature_names(self) -> list[str]:
        return ["start", "end"]

    @abstractmethod
    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """A row for each stretch of a recording, in seconds. It holds no more than a few blocks of samples."""

    def segments(self, found: np.ndarray, within: Span = EVERYWHERE) -> list[Span]:
        overlaps = found.astype(float).clip(*within).round(3).tolist()
        return [Span(start, end) for start, end in overlaps if end > start]
