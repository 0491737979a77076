"""Quick scores that show whether a corpus invites an inflated result."""

import numpy as np
import pandas as pd

from cry_experiments.config import Config
from cry_experiments.corpus.corpus import Corpus
from cry_experiments.corpus.splits import Split, split_clips
from cry_experiments.evaluation.scores import Scores
from cry_experiments.models import Model, load_model
from cry_experiments.training.folds import Plan
from cry_experiments.training.pool import open_pool
from feature_store.errors import InputError
from feature_store.workers import Workers


def probe_splits(corpus: Corpus) -> dict[str, Split]:
    """By clip, and by subject where that can be done. The corpus's own test part is left untouched."""
    clips = corpus.clips[corpus.clips["partition"] != "test"].assign(fold="")
    splits = {}
    for by in ("clip", "subject"):
        try:
            splits[by] = split_clips(clips, Config.parse({"split": by}))
        except InputError:
            continue
    return splits


def quick_score(corpus: Corpus, split: Split, workers: Workers) -> Scores:
    return _score(load_model("linear_svc", {}), corpus.features, split, workers)


def shortcut_scores(corpus: Corpus, split: Split) -> dict[str, Scores]:
    """How well each property of the files, and all together, predict the label. A feature table has none."""
    if "codec" not in corpus.clips:
        return {}
    clips = corpus.clips.reindex(range(len(corpus.features))).ffill().bfill()
    # Fixed steps, so that a linear model can tell apart classes that lie in the middle of a range.
    properties = {
        "duration": np.log2(clips[["seconds"]].to_numpy()) > np.arange(-3, 12, 1 / 8),
        "sample rate": pd.get_dummies(clips["source_rate"]).to_numpy(),
        "codec": pd.get_dummies(clips["codec"]).to_numpy(),
        "loudness": clips[["loudness"]].to_numpy() > np.arange(-80, 0, 2),
    }
    properties["all properties together"] = np.hstack(list(properties.values()))
    model = load_model("linear_svc", {"C": 0.1, "scale": "none"})
    return {name: _score(model, values.astype(np.float32), split, Workers()) for name, values in properties.items()}


def _score(model: Model, features: np.ndarray, split: Split, workers: Workers) -> Scores:
    with open_pool(features, workers.at_most(len(split.folds))) as pool:
        fits = pool.run([Plan(model, split, fold) for fold in split.folds])
        return Scores(pd.concat([fit.predictions for fit in fits], ignore_index=True))
