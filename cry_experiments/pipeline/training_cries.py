"""What a cry model keeps about its training clips, to tell a cry from other sounds and to cut pieces like them."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.data.extraction import are_cries, sample_cry_scores
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.pipeline.episodes import Crying, overlaps
from feature_store.audio import Span
from feature_store.segmenters.cries import Hysteresis
from feature_store.store import FeatureStore

_SINGLE_CRY_SECONDS = 3
_TIMES_AS_LONG = 3
_LOWEST_MIN_SCORE = 0.05
"""Below this score lie 97% of everyday sounds, and 2% of single cries that are cut out at their marks."""


@dataclass(frozen=True)
class TrainingCries:
    typical_seconds: float
    longest_seconds: float
    """Of the clips, but for their longest twentieth."""
    min_score: float
    """The `CryScore` from which a clip counts as a cry although the detector finds none in it."""

    @classmethod
    def of(cls, clips: pd.DataFrame, spec: FeatureSpec, store: FeatureStore) -> Self | None:
        """Listens to a sample of the training clips, and gives None unless most in each class are cries."""
        if not spec.takes_audio:
            return None
        scores = sample_cry_scores(clips, spec.cry_finder.detector, store)
        if not are_cries(scores) and spec.segmentation.segment != "cries":
            return None
        # Short or unusual cries score low, so the bar goes under the lowest of these: to a quarter of their odds.
        low = scores.quantile(0.02)
        min_score = np.clip(low / (4 - 3 * low), _LOWEST_MIN_SCORE, Hysteresis.confident)
        typical, longest = clips["seconds"].quantile([0.5, 0.95])
        return cls(round(typical, 3), round(longest, 3), float(min_score))

    @property
    def long_seconds(self) -> float:
        """A recording that lasts longer than this is unlike the training clips."""
        return max(_TIMES_AS_LONG * self.typical_seconds, self.longest_seconds, _SINGLE_CRY_SECONDS)

    @property
    def are_single_cries(self) -> bool:
        return self.typical_seconds < _SINGLE_CRY_SECONDS

    def are_longer_than(self, seconds: pd.Series) -> bool:
        """Whether most clips of these lengths are far shorter than the training clips."""
        return bool(seconds.median() * _TIMES_AS_LONG < self.typical_seconds)

    def pieces(self, crying: Crying, windowed: bool) -> list[Span]:
        """Covers the crying with spans like the training clips: single cries, or stretches of a bout."""
        single = self.are_single_cries and not windowed
        length = self.longest_seconds if single else self.typical_seconds
        spans = [
            Span(round(start, 3), round(min(start + length, end), 3))
            for first, end in (crying.cries if single else crying.bouts)
            for start in np.linspace(first, max(first, end - length), int(np.ceil((end - first) / length))).tolist()
        ]
        return [span for span, has_cry in zip(spans, overlaps(spans, crying.cries), strict=True) if has_cry]
