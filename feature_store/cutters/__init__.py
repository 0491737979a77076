"""Ways to cut a recording into segments. The store keeps their spans as it keeps features."""

from abc import abstractmethod
from collections.abc import Iterable

import numpy as np

from feature_store.extractors import Measure


class Cutter(Measure):
    framewise = True

    def feature_names(self) -> list[str]:
        return ["start", "end"]

    @abstractmethod
    def cut(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """A row for each segment, in seconds. It holds on to no more than a few blocks of the samples."""
