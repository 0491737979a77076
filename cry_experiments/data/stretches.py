"""Cuts a folder's recordings into the stretches that raters hear, and puts those in order.

Each episode is one stretch, or several if it is long. The time between the episodes is cut into stretches of the same
lengths, so that its length doesn't tell a rater which kind a stretch is.
"""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from cry_experiments.data.labelled_folder import name_stretches, read_rows
from feature_store.errors import InputError

MAX_SECONDS = 15
_MIN_SECONDS = 0.5
_MIN_SAMPLE = 20
_MAX_SAMPLE = 100


@dataclass(frozen=True)
class Stretches:
    """What there is to hear in a folder that `cry segment` wrote.

    Attributes:
        queue: A row for each stretch, indexed by its id, in the order of hearing. It has the `file`, its `subject` and
            its length in `seconds`, the stretch's `start` and `end`, and whether the detector `found` crying there.
        sample: How many of the first ones are a random sample. Any start of it is a simple random sample of each kind.
            The episodes' other stretches follow, the most doubtful first.
        found_seconds, other_seconds: The length of all stretches of each kind, whether or not they are in the queue.
    """

    queue: pd.DataFrame
    sample: int
    found_seconds: float
    other_seconds: float

    @classmethod
    def of(cls, folder: Path, sample: int | None = None) -> Self:
        """Draw a folder's stretches. The draw is always the same, and a larger sample begins with a smaller one."""
        recordings = read_recordings(folder)
        episodes = read_rows(folder / "episodes.csv", ["file", "start", "end", "score"])
        episodes = episodes.assign(recording=recordings.index.get_indexer(episodes["file"]))
        if len(unknown := episodes["file"][episodes["recording"] < 0]):
            raise InputError(f"{folder}: episodes.csv names {unknown.iloc[0]}, and recordings.csv doesn't. Add it.")
        episodes = episodes.sort_values(["recording", "start"])

        rng = np.random.RandomState(0)  # unlike a Generator's, its numbers stay the same in every version of NumPy
        found = _cut_episodes(episodes)
        lengths = (found["end"] - found["start"]).to_numpy() if len(found) else np.array([MAX_SECONDS])
        others = _cut_gaps(episodes, recordings["seconds"], lengths.clip(min=_MIN_SECONDS), rng)

        # Each kind is shuffled, and they arrive at random times. So each turn is a coin's toss between the kinds.
        kinds = [kind.sample(frac=1, random_state=rng) for kind in (found, others)]
        kinds = [kind.assign(arrival=rng.exponential(size=len(kind)).cumsum()) for kind in kinds]
        shuffled = pd.concat(kinds).sort_values("arrival")
        size = min(sample or int(np.clip(2 * len(found), _MIN_SAMPLE, _MAX_SAMPLE)), len(shuffled))
        rest = shuffled.iloc[size:]
        queue = pd.concat([shuffled.iloc[:size], rest[rest["found"]].sort_values("score", kind="stable")])

        queue = queue.join(recordings.reset_index(), on="recording").round({"start": 3, "end": 3})
        queue = queue[["file", "subject", "seconds", "start", "end", "found"]].set_axis(name_stretches(queue))
        found_seconds, other_seconds = (float((kind["end"] - kind["start"]).sum()) for kind in kinds)
        return cls(queue[~queue.index.duplicated()], size, found_seconds, other_seconds)


def read_recordings(folder: Path) -> pd.DataFrame:
    """Return the `subject` and the length in `seconds` of each recording, indexed by its `file`."""
    recordings = read_rows(folder / "recordings.csv", ["file", "subject", "seconds"])
    return recordings.drop_duplicates("file").set_index("file")[["subject", "seconds"]].sort_index()


def _cut_episodes(episodes: pd.DataFrame) -> pd.DataFrame:
    """Cut each episode into equal parts of at most `MAX_SECONDS`."""
    episodes = episodes.reset_index(drop=True)
    seconds = episodes["end"] - episodes["start"]
    counts = np.ceil(seconds / MAX_SECONDS).clip(lower=0).astype(int)
    parts = episodes.assign(length=seconds / counts).loc[episodes.index.repeat(counts)]
    starts = parts["start"] + parts["length"] * parts.groupby(level=0).cumcount()
    scores = pd.to_numeric(parts["score"], errors="coerce")
    return parts[["recording"]].assign(start=starts, end=starts + parts["length"], score=scores, found=True)


def _cut_gaps(
    episodes: pd.DataFrame, seconds: pd.Series, lengths: np.ndarray, rng: np.random.RandomState
) -> pd.DataFrame:
    """Cut the time outside the episodes into stretches whose lengths are drawn from `lengths`, and shrunk to fit."""
    by_recording = episodes.groupby("recording").indices
    times = episodes[["start", "end"]].to_numpy()
    stretches = [np.empty((0, 3))]
    for recording, length in enumerate(seconds):
        for start, end in np.r_[0, times[by_recording.get(recording, [])].ravel(), length].reshape(-1, 2):
            if end - start < _MIN_SECONDS:
                continue
            sums = np.r_[0, rng.choice(lengths, math.ceil((end - start) / lengths.min()) + 1).cumsum()]
            sums = sums[: np.searchsorted(sums, end - start) + 1]
            edges = start + sums * (end - start) / sums[-1]
            stretches.append(np.c_[np.full(len(edges) - 1, recording), edges[:-1], edges[1:]])
    gaps = pd.DataFrame(np.concatenate(stretches), columns=["recording", "start", "end"])
    return gaps.astype({"recording": int}).assign(found=False)
