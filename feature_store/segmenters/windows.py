"""Windows of one length."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from feature_store.audio import Span
from feature_store.segmenters import EVERYWHERE, Segmenter


@dataclass(frozen=True)
class Windows(Segmenter):
    window: float
    hop: float
    name = "length"

    @property
    def settings(self) -> Mapping[str, int]:
        """Only a recording's length is stored, which serves for any windows."""
        return {"sample_rate": self.sample_rate}

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        return np.array([[0, sum(map(len, blocks)) / self.sample_rate]], np.float32)

    def segments(self, found: np.ndarray, within: Span = EVERYWHERE) -> list[Span]:
        """What is shorter than a window is one. Otherwise an end that fills no window is dropped."""
        return [
            Span(round(start, 3), round(min(start + self.window, end), 3))
            for first, end in super().segments(found, within)
            for start in np.arange(first, max(end - self.window, first) + 1e-3, self.hop).tolist()
        ]
