"""Episodes of crying: cries joined across their breaths, each with one answer."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from cry_experiments.evaluation.task import Task
from feature_store.audio import Span

HOUR = 3600
_MAX_PAUSE_SECONDS = 7
"""An infant in pain may hold its breath for this long."""
_SECONDS_BEFORE, _SECONDS_AFTER = 0.25, 0.5
"""A bout's soft onset and its last breath, which the detector leaves out."""
_MIN_SECONDS_OF_A_CLASS, _MIN_PIECES_OF_A_CLASS, _MIN_AGREEMENT = 30, 4, 0.8


@dataclass(frozen=True)
class Crying:
    """The cries of one recording, in order of time, and how long it lasts."""

    cries: list[Span]
    seconds: float

    @property
    def bouts(self) -> list[Span]:
        """The cries, joined across their pauses."""
        joined = list[Span]()
        for cry in self.cries:
            if joined and cry.start - joined[-1].end <= _MAX_PAUSE_SECONDS:
                joined[-1] = Span(joined[-1].start, max(cry.end, joined[-1].end))
            else:
                joined.append(cry)
        widened = np.reshape(joined, (-1, 2)) + np.array([-_SECONDS_BEFORE, _SECONDS_AFTER])
        return [Span(*row) for row in widened.clip(0, self.seconds).round(3).tolist()]

    def episodes(self, pieces: pd.DataFrame, task: Task) -> pd.DataFrame:
        """Takes the `start`, `end` and answer of each piece, and gives the same for each episode."""
        columns, starts = pieces.columns, np.array([cry.start for cry in self.cries])
        spans, centres = self.bouts, _centres(pieces)
        rows = []
        for number, own in pieces.groupby(np.searchsorted([span.start for span in spans], centres, "right") - 1):
            bout = spans[number]
            later = starts[(starts > bout.start) & (starts < bout.end)][1:]
            changes = {later[np.abs(later - time).argmin()] for time in _changes(own, task) if len(later)}
            for start, end in pairwise([bout.start, *sorted(changes), bout.end]):
                rows.append((start, end, own[_centres(own).between(start, end, "left")]))
        answers = [_pooled(own, task).assign(start=start, end=end) for start, end, own in rows if len(own)]
        return pd.concat(answers, ignore_index=True).reindex(columns=columns)

    def single_cries(self, pieces: pd.DataFrame) -> pd.DataFrame:
        """Gives each cry the answer of the piece that is nearest to it."""
        cries = pd.DataFrame(self.cries, columns=["start", "end"])
        answers = pieces.drop(columns=["start", "end"]).assign(centre=_centres(pieces)).sort_values("centre")
        nearest = pd.merge_asof(cries.assign(centre=_centres(cries)), answers, on="centre", direction="nearest")
        return nearest[pieces.columns]

    def by_hour(self) -> pd.DataFrame:
        """Gives the seconds in bouts, and in the cries alone, for each hour from the recording's start."""
        edges = np.r_[np.arange(0, self.seconds, HOUR), self.seconds]
        crying, alone = (
            np.diff(np.reshape(spans, (-1, 2, 1)).clip(edges[:-1], edges[1:]), axis=1).sum(axis=(0, 1)).round(3)
            for spans in (self.bouts, self.cries)
        )
        seconds = {"recorded_seconds": np.diff(edges).round(3), "crying_seconds": crying, "cry_unit_seconds": alone}
        return pd.DataFrame({"hour": np.arange(1, len(edges)), **seconds})


def overlaps(spans: Sequence[Span], cries: Sequence[Span]) -> np.ndarray:
    """Marks the spans that hold some of a cry. The cries are in order of time."""
    (starts, ends), (cry_starts, cry_ends) = (np.reshape(each, (-1, 2)).T for each in (spans, cries))
    return np.asarray(np.searchsorted(cry_starts, ends) > np.searchsorted(cry_ends, starts, "right"))


def _changes(pieces: pd.DataFrame, task: Task) -> Iterator[float]:
    """Yields the times at which one lasting answer gives way to another, by binary segmentation."""
    centres, values = _centres(pieces).to_numpy(), pieces[list(task.columns)].to_numpy()
    before, times = np.arange(1, len(pieces)), (centres[:-1] + centres[1:]) / 2
    lasting = (np.minimum(before, before[::-1]) >= _MIN_PIECES_OF_A_CLASS) & (
        np.minimum(times - pieces["start"].min(), pieces["end"].max() - times) >= _MIN_SECONDS_OF_A_CLASS
    )
    if not lasting.any() or not task.classes:
        return
    explained = (np.cumsum(values - values.mean(axis=0), axis=0)[:-1] ** 2).sum(axis=1) / (before * before[::-1])
    best = int(np.where(lasting, explained, -1).argmax())
    sides = pieces.iloc[: best + 1], pieces.iloc[best + 1 :]
    earlier, later = (list(_changes(side, task)) for side in sides)
    neighbours = (
        sides[0][_centres(sides[0]) > max(earlier, default=-np.inf)],
        sides[1][_centres(sides[1]) < min(later, default=np.inf)],
    )
    labels = [_pooled(side, task)["label"].item() for side in neighbours]
    agreement = min((side["label"] == label).mean() for side, label in zip(neighbours, labels, strict=True))
    yield from earlier
    if labels[0] != labels[1] and agreement >= _MIN_AGREEMENT:
        yield times[best]
    yield from later


def _pooled(pieces: pd.DataFrame, task: Task) -> pd.DataFrame:
    return task.pooled(pieces, np.zeros(len(pieces)))


def _centres(spans: pd.DataFrame) -> pd.Series:
    return (spans["start"] + spans["end"]) / 2
