"""Stretches of high, voiced sound, which may be cries, and the traits that tell whether they are."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from feature_store.audio import Span
from feature_store.segmenters._voicing import FRAME, FRAMES_A_SECOND, voicing

_LOWEST_PITCH, _LEAST_PERIODICITY, _QUIETEST = 250, 0.6, -65
_SHORTEST_RUN, _LEAST_VOICED = 3, 15
_PAUSE, _ROUGH_PATCH, _LONGEST = 6, 40, 1500
"""In frames. A cry goes on through a gap in its voicing if the gap is short, or if it stays loud."""
_DIP_DB = 12


class Utterance(NamedTuple):
    span: Span
    traits: dict[str, float]


def utterances(blocks: Iterable[np.ndarray]) -> Iterator[Utterance]:
    held, position = np.empty(0, FRAME), 0
    for frames in voicing(blocks):
        held = np.concatenate([held, frames])
        settled = len(held) - 2 * _ROUGH_PATCH
        for first, last in _stretches(held):
            if last >= settled and len(held) - first < _LONGEST:  # the next block may continue it
                settled = min(settled, first)
                break
            yield from _utterance(held, first, last, position)
            settled = max(settled, last)
        held, position = held[max(settled, 0) :], position + max(settled, 0)
    for first, last in _stretches(held):
        yield from _utterance(held, first, last, position)


def _voiced(frames: np.ndarray) -> np.ndarray:
    return (
        (frames["pitch"] > _LOWEST_PITCH) & (frames["periodicity"] > _LEAST_PERIODICITY) & (frames["level"] > _QUIETEST)
    )


def _stretches(frames: np.ndarray) -> list[tuple[int, int]]:
    runs = np.flatnonzero(np.diff(_voiced(frames), prepend=False, append=False)).reshape(-1, 2).tolist()
    level, joined = frames["level"], list[tuple[int, int]]()
    for first, last in (run for run in runs if run[1] - run[0] >= _SHORTEST_RUN):
        if joined and first - joined[-1][1] <= _ROUGH_PATCH:
            start, end = joined[-1]
            loudest = max(np.median(level[start:end]), np.median(level[first:last]))
            if first - end <= _PAUSE or level[end:first].min() > loudest - _DIP_DB:
                first = joined.pop()[0]
        joined.append((first, last))
    return joined


def _utterance(frames: np.ndarray, first: int, last: int, position: int) -> Iterator[Utterance]:
    """None if too little of the stretch is voiced."""
    stretch = frames[first:last]
    voiced = stretch[_voiced(stretch)]
    if len(voiced) >= _LEAST_VOICED:
        yield Utterance(Span(*((position + end) / FRAMES_A_SECOND for end in (first, last))), _traits(stretch, voiced))


def _traits(stretch: np.ndarray, voiced: np.ndarray) -> dict[str, float]:
    octaves, centroids = np.log2(voiced["pitch"]), np.log2(voiced["centroid"])
    steps = np.abs(np.diff(octaves))
    traits = {
        "length": np.log(len(stretch)),
        "voiced_share": len(voiced) / len(stretch),
        "pitch": np.median(octaves),
        "pitch_range": np.log(np.ptp(np.percentile(octaves, [15, 85])) + 0.005),
        "pitch_wobble": np.log(np.median(steps) + 0.0005),
        "pitch_jumps": np.mean(steps > 0.25),
        "periodicity": voiced["periodicity"].mean(),
        "brightness": centroids.mean(),
        "brightness_range": np.log(centroids.std() + 0.01),
        "purity": np.median(voiced["purity"]),
        "power_below_pitch": np.log(np.median(voiced["low"]) + 1e-4),
        "level_wobble": np.log(np.abs(np.diff(stretch["level"])).mean() + 0.05),
        "level_peak": stretch["level"].argmax() / len(stretch),
    }
    return {name: float(value) for name, value in traits.items()}
