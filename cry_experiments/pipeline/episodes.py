"""Episodes of crying: cries joined across their breaths, each with one answer, and how much of a recording they fill.

A cry is one breath's sound. A bout is a run of cries with short pauses. The model answers pieces of a bout, which are
like its training clips. An episode is a bout, or a part of one in which the pieces' answer stays the same.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pandas as pd

from cry_experiments.common.text import format_duration
from cry_experiments.evaluation.task import Task
from feature_store.audio import Span

HOUR = 3600
_MAX_PAUSE_SECONDS = 7
"""An infant in pain may hold its breath for this long."""

# A bout is widened by its soft onset and its last breath, which the detector leaves out.
_SECONDS_BEFORE = 0.25
_SECONDS_AFTER = 0.5

# A bout is divided only where the answer on each side lasts this long, and its pieces agree on it.
_MIN_SECONDS_PER_SIDE = 30
_MIN_PIECES_PER_SIDE = 4
_MIN_AGREEMENT = 0.8


@dataclass(frozen=True)
class Crying:
    """The cries of one recording, in order of time, and how long the recording lasts."""

    cries: list[Span]
    seconds: float

    @property
    def bouts(self) -> list[Span]:
        """The cries, joined across their pauses."""
        joined: list[Span] = []
        for cry in self.cries:
            if joined and cry.start - joined[-1].end <= _MAX_PAUSE_SECONDS:
                joined[-1] = Span(joined[-1].start, max(cry.end, joined[-1].end))
            else:
                joined.append(cry)
        widened = np.reshape(joined, (-1, 2)) + np.array([-_SECONDS_BEFORE, _SECONDS_AFTER])
        return [Span(start, end) for start, end in widened.clip(0, self.seconds).round(3).tolist()]

    def episodes(self, pieces: pd.DataFrame, task: Task) -> pd.DataFrame:
        """Take the `start`, `end` and answer of each piece, and return the same for each episode."""
        bouts = self.bouts
        bout_numbers = np.searchsorted([bout.start for bout in bouts], _centres(pieces), "right") - 1
        cry_starts = np.array([cry.start for cry in self.cries])

        episodes = []
        for number, in_bout in pieces.groupby(bout_numbers):
            for start, end in pairwise(_episode_edges(bouts[number], cry_starts, in_bout, task)):
                in_episode = in_bout[_centres(in_bout).between(start, end, "left")]
                if len(in_episode):
                    episodes.append(_pool(in_episode, task).assign(start=start, end=end))
        return pd.concat(episodes, ignore_index=True).reindex(columns=pieces.columns)

    def single_cries(self, pieces: pd.DataFrame) -> pd.DataFrame:
        """Return a row for each cry, with the answer of the piece that is nearest to it."""
        cries = pd.DataFrame(self.cries, columns=["start", "end"])
        answers = pieces.drop(columns=["start", "end"]).assign(centre=_centres(pieces)).sort_values("centre")
        nearest = pd.merge_asof(cries.assign(centre=_centres(cries)), answers, on="centre", direction="nearest")
        return nearest[pieces.columns]

    def by_hour(self) -> pd.DataFrame:
        """Return the seconds in bouts, and in the cries alone, for each hour from the recording's start."""
        edges = np.r_[np.arange(0, self.seconds, HOUR), self.seconds]
        columns = {
            "hour": np.arange(1, len(edges)),
            "recorded_seconds": np.diff(edges).round(3),
            "crying_seconds": _seconds_between(edges, self.bouts),
            "cry_unit_seconds": _seconds_between(edges, self.cries),
        }
        return pd.DataFrame(columns)

    def describe(self) -> str:
        """Say how long the crying lasts, with and without its pauses."""
        total = self.by_hour().sum()
        return (
            f"crying for {format_duration(total['crying_seconds'])} of {format_duration(self.seconds)} minutes "
            f"({total['crying_seconds'] / self.seconds:.0%}). Without the pauses between single cries, "
            f"it is {format_duration(total['cry_unit_seconds'])}."
        )


def summarise_crying(name: str, crying: Crying) -> Iterator[str | pd.DataFrame]:
    """Yield a line on the recording of this name and, if it is longer than an hour, a table by the hour."""
    yield f"{name}: {crying.describe()}"
    hours = crying.by_hour()
    if len(hours) > 1:
        yield pd.DataFrame(
            {
                "Hour": hours["hour"],
                "Recorded": hours["recorded_seconds"].map(format_duration),
                "Crying": hours["crying_seconds"].map(format_duration),
                "Without pauses": hours["cry_unit_seconds"].map(format_duration),
            }
        )


def overlaps(spans: Sequence[Span], cries: Sequence[Span]) -> np.ndarray:
    """Mark the spans that hold any part of a cry. The cries are in order of time."""
    starts, ends = np.reshape(spans, (-1, 2)).T
    cry_starts, cry_ends = np.reshape(cries, (-1, 2)).T
    return np.asarray(np.searchsorted(cry_starts, ends) > np.searchsorted(cry_ends, starts, "right"))


def _episode_edges(bout: Span, cry_starts: np.ndarray, pieces: pd.DataFrame, task: Task) -> list[float]:
    """Return the bout's ends, and between them each change of answer, moved to the nearest start of a later cry."""
    later_starts = cry_starts[(cry_starts > bout.start) & (cry_starts < bout.end)][1:]
    if not len(later_starts):
        return [bout.start, bout.end]
    changes = {later_starts[np.abs(later_starts - time).argmin()] for time in _find_change_points(pieces, task)}
    return [bout.start, *sorted(changes), bout.end]


def _find_change_points(pieces: pd.DataFrame, task: Task) -> list[float]:
    """Return the times at which one lasting answer gives way to another, by binary segmentation."""
    # There is a possible split between each two pieces.
    centres = _centres(pieces).to_numpy()
    times = (centres[:-1] + centres[1:]) / 2
    n_before = np.arange(1, len(pieces))
    n_after = n_before[::-1]
    shorter_side = np.minimum(times - pieces["start"].min(), pieces["end"].max() - times)
    is_allowed = (np.minimum(n_before, n_after) >= _MIN_PIECES_PER_SIDE) & (shorter_side >= _MIN_SECONDS_PER_SIDE)
    if not is_allowed.any() or not task.classes:
        return []

    # The best one explains the most variance of the probabilities. Each side is then searched in turn.
    probabilities = pieces[list(task.columns)].to_numpy()
    cumulative_sums = np.cumsum(probabilities - probabilities.mean(axis=0), axis=0)[:-1]
    explained = (cumulative_sums**2).sum(axis=1) / (n_before * n_after)
    best = int(np.where(is_allowed, explained, -1).argmax())
    before = pieces.iloc[: best + 1]
    after = pieces.iloc[best + 1 :]
    earlier_changes = _find_change_points(before, task)
    later_changes = _find_change_points(after, task)

    # It is kept if the answers differ clearly, as far as the next change on each side.
    just_before = before[_centres(before) > max(earlier_changes, default=-np.inf)]
    just_after = after[_centres(after) < min(later_changes, default=np.inf)]
    if _answers_differ(just_before, just_after, task):
        return [*earlier_changes, times[best], *later_changes]
    return [*earlier_changes, *later_changes]


def _answers_differ(before: pd.DataFrame, after: pd.DataFrame, task: Task) -> bool:
    label_before = _pool(before, task)["label"].item()
    label_after = _pool(after, task)["label"].item()
    agreement = min((before["label"] == label_before).mean(), (after["label"] == label_after).mean())
    return label_before != label_after and agreement >= _MIN_AGREEMENT


def _seconds_between(edges: np.ndarray, spans: Sequence[Span]) -> np.ndarray:
    """Return how many of the spans' seconds fall between each two edges."""
    clipped = np.reshape(spans, (-1, 2, 1)).clip(edges[:-1], edges[1:])
    return np.diff(clipped, axis=1).sum(axis=(0, 1)).round(3)


def _pool(pieces: pd.DataFrame, task: Task) -> pd.DataFrame:
    """Return one answer for all of these pieces."""
    return task.pooled(pieces, np.zeros(len(pieces)))


def _centres(spans: pd.DataFrame) -> pd.Series:
    return (spans["start"] + spans["end"]) / 2
