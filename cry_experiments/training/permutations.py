"""Scores on labels that are permuted as the corpus's design allows."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from cry_experiments.data.labels import is_numeric
from cry_experiments.evaluation.task import score_predictions
from cry_experiments.splitting.folds import Folds
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import Pool


def permuted_scores(job: FoldJob, pool: Pool, count: int) -> Iterator[float]:
    """Refits every fold on each permutation, and gives its cross-validated score."""
    rng = np.random.default_rng(job.context.seed)
    for _ in range(count):
        folds = permuted_folds(job.folds, rng)
        usable = [fold for fold in folds.numbers if folds.training(fold)["label"].nunique() > 1]
        fits = pool.run([replace(job, folds=folds, fold=fold) for fold in usable])
        yield (
            score_predictions(pd.concat([fit.predictions for fit in fits], ignore_index=True)).counts.score
            if usable
            else 0
        )


def permuted_folds(folds: Folds, rng: np.random.Generator) -> Folds:
    """Gives the development clips with permuted labels, in folds that suit those as well as the real ones did.

    Classes that are spread unevenly over the folds score below chance, and the real score would then stand out. So
    the folds are dealt anew. A corpus's own folds can't be, and there each label stays in its fold.
    """
    clips = folds.development
    scored = clips[clips["scored"]]
    if not folds.dealt:
        blocks = scored["fold"]
    elif "outer_group" in scored and not scored["outer_group"].equals(scored["group"]):
        blocks = scored["outer_group"]  # a site keeps its mix of labels, which its sound may give away
    else:
        blocks = pd.Series(0, scored.index)
    labels = pd.concat([permuted_labels(block, rng) for _, block in scored.groupby(blocks)])
    return replace(folds, clips=clips.assign(label=labels.combine_first(clips["label"]))).redeal()


def permuted_labels(clips: pd.DataFrame, rng: np.random.Generator) -> pd.Series:
    """Clips of one subject and label keep one label, because they are no separate evidence.

    Subjects with one class swap them among each other, and any other subject swaps its own. For a numeric target,
    subjects swap their means, and each shuffles its own departures from that.
    """
    cells = clips.groupby(["group", "label"], as_index=False).size()
    if is_numeric(clips["label"]):
        means = cells.groupby("group")["label"].mean()
        departures = (cells["label"] - cells["group"].map(means)).groupby(cells["group"]).transform(rng.permutation)
        new = cells["group"].map(pd.Series(rng.permutation(means), means.index)) + departures
    else:
        among = cells["group"].where(cells["group"].duplicated(keep=False), "")
        new = cells["label"].groupby(among).transform(lambda labels: rng.permutation(labels.to_numpy()))
    by_cell = new.set_axis(pd.MultiIndex.from_frame(cells[["group", "label"]]))
    return by_cell[pd.MultiIndex.from_frame(clips[["group", "label"]])].set_axis(clips.index)
