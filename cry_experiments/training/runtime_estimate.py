"""How long fits will take, judged from very short ones."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from cry_experiments.common.text import count_noun
from cry_experiments.training.fold_jobs import FoldJob, fit_fold


def estimate_seconds(sample: FoldJob, jobs: Sequence[FoldJob], features: np.ndarray) -> tuple[float, float]:
    """The likely and the longest time on one core for `plans`, which differ from `sample` in length and rows."""

    def timed(length: int) -> float:
        return fit_fold(replace(sample, model=sample.model.shortened(length)), features).seconds

    one, three = min(timed(1), timed(1)), timed(3)  # a process's first fit is slow
    each = max(three - one, 0) / 2
    seconds = np.zeros(2)
    for job in jobs:
        rows = len(job.folds.training(job.fold))
        share = rows / len(sample.folds.training(sample.fold))
        seconds += share * (max(one - each, 0) + each * np.array(job.model.lengths(rows)))
    return seconds[0], seconds[1]


def duration(seconds: float) -> str:
    return (
        count_noun(round(seconds / 60), "minute") if seconds < 2 * 3600 else count_noun(round(seconds / 3600), "hour")
    )
