"""Cuts a recording into windows of one length."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from feature_store.audio import Span
from feature_store.segmenters import EVERYWHERE, Segmenter


@dataclass(frozen=True)
class Windows(Segmenter):
    """Gives a window of `window` seconds every `hop` seconds."""

    window: float
    hop: float
    name = "length"

    @property
    def settings(self) -> Mapping[str, int]:
        """Only a recording's length is stored, which serves for any windows."""
        return {"sample_rate": self.sample_rate}

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        """Return one row, which spans the whole recording."""
        n_samples = sum(len(block) for block in blocks)
        return np.array([[0, n_samples / self.sample_rate]], np.float32)

    def segments(self, found: np.ndarray, within: Span = EVERYWHERE) -> list[Span]:
        """Return the windows. A stretch shorter than a window is one. Otherwise an end that fills none is dropped."""
        windows = []
        for stretch in super().segments(found, within):
            last_start = max(stretch.end - self.window, stretch.start)
            for start in np.arange(stretch.start, last_start + 1e-3, self.hop).tolist():
                end = min(start + self.window, stretch.end)
                windows.append(Span(round(start, 3), round(end, 3)))
        return windows
