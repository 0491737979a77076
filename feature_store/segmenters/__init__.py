"""Ways to cut a recording into segments. The store keeps what they find as it keeps features."""

import numpy as np

from feature_store.audio import Span
from feature_store.extractors import StreamExtractor

EVERYWHERE = Span(0, np.inf)


class Segmenter(StreamExtractor):
    """Finds stretches of a recording, in seconds."""

    def feature_names(self) -> list[str]:
        return ["start", "end"]

    def segments(self, found: np.ndarray, within: Span = EVERYWHERE) -> list[Span]:
        overlaps = found.astype(float).clip(*within).round(3).tolist()
        return [Span(start, end) for start, end in overlaps if end > start]
