"""Finds cries: a detector scores each frame, and hysteresis turns the scores into starts and ends."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from feature_store.extractors import Extractor
from feature_store.segmenters import Segmenter
from feature_store.segmenters.detector import Detector, shipped_detector
from feature_store.segmenters.spectrogram import FRAME_RATE


class _Region(NamedTuple):
    """Frames that score above the offset threshold, with how many of them pass the two higher ones."""

    start: int
    end: int
    above_onset: int
    confident: int


@dataclass(frozen=True)
class Hysteresis:
    """Thresholds for frame scores, and durations in seconds. The defaults were chosen on validation subjects."""

    onset: float = 0.6
    """A cry's score passes this somewhere."""
    offset: float = 0.3
    """A cry lasts for as long as its score is above this."""
    min_duration_on: float = 0.12
    min_duration_off: float = 0.1
    confident: float = 0.85
    min_duration_confident: float = 0.2
    max_distance_to_confident: float = 3
    """Alone, a short or doubtful sound is as likely a bark or a sneeze. It counts only near a confident cry."""

    def spans(self, scores: Iterable[np.ndarray]) -> np.ndarray:
        """Takes frame scores in pieces of any size, and returns a start and an end in seconds for each cry."""
        regions = [
            region
            for region in self._regions(scores)
            if region.above_onset and (region.end - region.start) / FRAME_RATE >= self.min_duration_on
        ]
        table = np.array(regions).reshape(-1, len(_Region._fields)) / FRAME_RATE
        starts, ends, _, confident_seconds = table.T
        confident = confident_seconds >= self.min_duration_confident
        previous_end = np.maximum.accumulate(np.where(confident, ends, -np.inf))
        next_start = np.minimum.accumulate(np.where(confident, starts, np.inf)[::-1])[::-1]
        near = np.minimum(starts - previous_end, next_start - ends) <= self.max_distance_to_confident
        return table[near, :2].astype(np.float32)

    def _regions(self, scores: Iterable[np.ndarray]) -> Iterator[_Region]:
        held, position = None, 0
        for piece in scores:
            edges = np.flatnonzero(np.diff(piece > self.offset, prepend=False, append=False))
            for first, last in edges.reshape(-1, 2).tolist():
                above_onset, confident = (int((piece[first:last] > own).sum()) for own in (self.onset, self.confident))
                region = _Region(position + first, position + last, above_onset, confident)
                if held and (region.start - held.end) / FRAME_RATE < max(self.min_duration_off, 1 / FRAME_RATE):
                    region = _Region(held.start, region.end, held.above_onset + above_onset, held.confident + confident)
                elif held:
                    yield held
                held = region
            position += len(piece)
        if held:
            yield held


@dataclass(frozen=True)
class Cries(Segmenter):
    detector: Detector = field(default_factory=shipped_detector)
    hysteresis: Hysteresis = Hysteresis()
    name = "cries"

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {"method": 2, "weights": self.detector.digest, **asdict(self.hysteresis)}

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        return self.hysteresis.spans(self.detector.frame_scores(blocks))


_FRAMES = round(Hysteresis.min_duration_confident * FRAME_RATE)


@dataclass(frozen=True)
class CryScore(Extractor):
    """Gives the highest frame score that is held for 0.2 s, or throughout a shorter clip."""

    detector: Detector
    name = "cry_score"

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {"frames": _FRAMES, "weights": self.detector.digest}

    def feature_names(self) -> list[str]:
        return [self.name]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        scores = np.concatenate(list(self.detector.frame_scores([samples])))
        held = sliding_window_view(scores, min(_FRAMES, len(scores))).min(axis=1).max()
        return np.array([max(held, np.finfo(np.float32).tiny)], np.float32)  # 0 would count as no value
