"""Quick scores that show whether a corpus invites an inflated result."""

import pandas as pd

from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.evaluation.scores import Scores
from cry_experiments.models import load_model
from cry_experiments.splitting.folds import Folds, make_folds
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import open_pool
from feature_store.errors import InputError
from feature_store.runtime.workers import Workers


def probe_splits(corpus: Corpus) -> dict[str, Folds]:
    """By clip, and by subject where that can be done. The corpus's own test part is left untouched."""
    clips = corpus.clips[corpus.clips["partition"] != "test"].assign(fold="")
    splits = {}
    for by in ("clip", "subject"):
        try:
            splits[by] = make_folds(clips, Config.parse({"split": by}))
        except InputError:
            continue
    return splits


def quick_score(corpus: Corpus, split: Folds, workers: Workers) -> Scores:
    model = load_model("linear_svc", {})
    with open_pool(corpus.features, workers.at_most(len(split.folds))) as pool:
        fits = pool.run([FoldJob(model, split, fold) for fold in split.folds])
        return Scores(pd.concat([fit.predictions for fit in fits], ignore_index=True))
