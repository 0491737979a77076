"""Ways to cut a recording into segments. The store keeps what they find as it keeps features.

The segmenters are in `windows` and `cries`. To add one, subclass `Segmenter` with a `name`, `settings` and `find`.

The other modules make up the cry detector that `cries` uses. Audio becomes a `spectrogram`, which the `network` scores
with the weights of a `detector`. `fitting` learns those from `training_examples`, and `metrics` scores the result.
"""

import numpy as np

from feature_store.audio import Span
from feature_store.extractors import StreamExtractor

EVERYWHERE = Span(0, np.inf)


class Segmenter(StreamExtractor):
    """Finds stretches of a recording, in two steps.

    `find` reads the audio and returns rows of start and end, in seconds. They are stored under the `settings`.
    `segments` turns those rows into spans. It needs no audio, so an option that only it uses is not among the settings.
    """

    def feature_names(self) -> list[str]:
        return ["start", "end"]

    def segments(self, found: np.ndarray, within: Span = EVERYWHERE) -> list[Span]:
        """Return the rows that `find` gave as spans, cut to lie `within` a stretch and rounded to milliseconds."""
        overlaps = found.astype(float).clip(within.start, within.end).round(3).tolist()
        return [Span(start, end) for start, end in overlaps if end > start]
