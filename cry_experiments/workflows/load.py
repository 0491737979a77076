"""`cry.load`: a corpus's features, labels, subjects and folds, for the user's own code."""

from functools import partial

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.config import Config
from cry_experiments.data.loading import load_corpus
from cry_experiments.splitting.folds import choose_split_kind, make_folds
from cry_experiments.training.checks import find_subject_doubt
from cry_experiments.training.estimator import Dataset
from cry_experiments.workflows.resources import make_feature_spec, make_workers


def load(config: Config, frames: bool) -> Dataset:
    spec = make_feature_spec(config, "mfcc" if frames else None)
    corpus = load_corpus(
        config, spec, open_feature_store(make_workers(config)), partial(choose_split_kind, config=config)
    )
    folds = make_folds(corpus.clips, config)
    left_out = [f"Left out {clip}: {reason}" for clip, reason in corpus.skipped + folds.skipped]
    left_out += ["The test part is left out, so that nothing is chosen on it."] * folds.has_test
    doubts = (
        [f"Scores on these folds are unverified, because {doubt}."]
        if (doubt := find_subject_doubt(corpus, config))
        else []
    )
    for note in [*left_out, *corpus.notes, *folds.notes, *doubts]:
        warn(note)
    return Dataset.of(corpus, folds)
