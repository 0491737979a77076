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
    """A run of frames that score above the offset threshold, with how many of them pass the two higher ones."""

    start: int
    end: int
    n_above_onset: int
    n_confident: int

    def joined_to(self, later: "_Region") -> "_Region":
        n_above_onset = self.n_above_onset + later.n_above_onset
        return _Region(self.start, later.end, n_above_onset, self.n_confident + later.n_confident)


@dataclass(frozen=True)
class Hysteresis:
    """The rules that turn frame scores into cries. The defaults were chosen on validation subjects.

    Durations are in seconds. Every field is among the settings of `Cries`, so a new one changes its stored set.

    Attributes:
        onset: A cry's score passes this somewhere.
        offset: A cry lasts for as long as its score is above this.
        min_duration_on: A shorter cry is dropped.
        min_duration_off: A shorter gap is bridged.
        confident, min_duration_confident: A cry is confident if it has this score for this long in all.
        max_distance_to_confident: Any other cry counts only this near a confident one. Alone, a short or doubtful
            sound is as likely a bark or a sneeze.
    """

    onset: float = 0.6
    offset: float = 0.3
    min_duration_on: float = 0.12
    min_duration_off: float = 0.1
    confident: float = 0.85
    min_duration_confident: float = 0.2
    max_distance_to_confident: float = 3

    def spans(self, scores: Iterable[np.ndarray]) -> np.ndarray:
        """Return a start and an end in seconds for each cry, given frame scores in pieces of any size."""
        regions = [
            region
            for region in self._bridge_gaps(self._find_regions(scores))
            if region.n_above_onset and (region.end - region.start) / FRAME_RATE >= self.min_duration_on
        ]
        table = np.array(regions).reshape(-1, len(_Region._fields)) / FRAME_RATE
        starts, ends, _, confident_seconds = table.T

        is_confident = confident_seconds >= self.min_duration_confident
        previous_confident_end = np.maximum.accumulate(np.where(is_confident, ends, -np.inf))
        next_confident_start = np.minimum.accumulate(np.where(is_confident, starts, np.inf)[::-1])[::-1]
        distance = np.minimum(starts - previous_confident_end, next_confident_start - ends)
        return table[distance <= self.max_distance_to_confident, :2].astype(np.float32)

    def _find_regions(self, scores: Iterable[np.ndarray]) -> Iterator[_Region]:
        position = 0
        for piece in scores:
            edges = np.flatnonzero(np.diff(piece > self.offset, prepend=False, append=False))
            for first, last in edges.reshape(-1, 2).tolist():
                n_above_onset = int((piece[first:last] > self.onset).sum())
                n_confident = int((piece[first:last] > self.confident).sum())
                yield _Region(position + first, position + last, n_above_onset, n_confident)
            position += len(piece)

    def _bridge_gaps(self, regions: Iterable[_Region]) -> list[_Region]:
        """Join regions with a short gap between them, and those that the end of a piece has split."""
        min_gap = max(self.min_duration_off, 1 / FRAME_RATE)
        joined: list[_Region] = []
        for region in regions:
            if joined and (region.start - joined[-1].end) / FRAME_RATE < min_gap:
                joined[-1] = joined[-1].joined_to(region)
            else:
                joined.append(region)
        return joined


@dataclass(frozen=True)
class Cries(Segmenter):
    """Gives a segment for each cry in a recording."""

    detector: Detector = field(default_factory=shipped_detector)
    hysteresis: Hysteresis = Hysteresis()
    name = "cries"

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {"method": 2, "weights": self.detector.digest, **asdict(self.hysteresis)}

    def find(self, blocks: Iterable[np.ndarray]) -> np.ndarray:
        return self.hysteresis.spans(self.detector.frame_scores(blocks))


_CONFIDENT_FRAMES = round(Hysteresis.min_duration_confident * FRAME_RATE)


@dataclass(frozen=True)
class CryScore(Extractor):
    """Gives how sure a detector is that a clip holds a cry, with no context around the clip.

    That is the highest frame score that is held for 0.2 s, or throughout a shorter clip.
    """

    detector: Detector
    name = "cry_score"

    @property
    def settings(self) -> Mapping[str, str | float]:
        return {"frames": _CONFIDENT_FRAMES, "weights": self.detector.digest}

    def feature_names(self) -> list[str]:
        return [self.name]

    def __call__(self, samples: np.ndarray) -> np.ndarray:
        scores = np.concatenate(list(self.detector.frame_scores([samples])))
        windows = sliding_window_view(scores, min(_CONFIDENT_FRAMES, len(scores)))
        best = windows.min(axis=1).max()
        return np.array([max(best, np.finfo(np.float32).tiny)], np.float32)  # 0 would count as no value
