"""Finds cries as `Cries` does, and also keeps how sure the detector is of each."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from feature_store.extractors import StreamExtractor
from feature_store.segmenters.cries import Cries
from feature_store.segmenters.spectrogram import FRAME_RATE


@dataclass(frozen=True)
class ScoredCries(StreamExtractor):
    """Gives each cry's start and end, and the mean of the detector's scores between them."""

    finder: Cries
    name = "scored_cries"

    @property
    def settings(self) -> dict[str, str | float]:
        return dict(self.finder.settings)

    def feature_names(self) -> list[str]:
        return ["start", "end", "score"]

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        kept = bytearray()  # a byte for each frame, so that a whole day takes 4 MB

        def keep_scores() -> Iterator[np.ndarray]:
            for scores in self.finder.detector.frame_scores(blocks):
                kept.extend(np.round(255 * scores).astype(np.uint8).tobytes())
                yield scores

        spans = self.finder.hysteresis.spans(keep_scores())
        frames = np.round(spans.astype(float) * FRAME_RATE).astype(int)
        means = [sum(kept[first:last]) / (255 * (last - first)) for first, last in frames]
        return np.column_stack([spans, means]).astype(np.float32)
