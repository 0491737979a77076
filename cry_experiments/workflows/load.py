"""`cry.load`: a corpus's features, labels, subjects and folds, for the user's own code."""

from functools import partial

from cry_experiments.common.paths import open_feature_store
from cry_experiments.common.progress import warn
from cry_experiments.config import Config
from cry_experiments.data.corpus import load_corpus
from cry_experiments.splitting.folds import choose_split_kind, make_folds
from cry_experiments.training.checks import find_subject_doubt
from cry_experiments.training.estimator import Dataset
from cry_experiments.workflows.resources import make_feature_spec, make_workers


def load(config: Config, frames: bool) -> Dataset:
    """Load and split a corpus as a run would, and warn of all that a run's notes would say."""
    spec = make_feature_spec(config, "mfcc" if frames else None)
    store = open_feature_store(make_workers(config))
    corpus = load_corpus(config, spec, store, partial(choose_split_kind, config=config))
    folds = make_folds(corpus.clips, config)
    doubt = find_subject_doubt(corpus, config)

    for clip, reason in corpus.skipped + folds.skipped:
        warn(f"Left out {clip}: {reason}")
    if folds.has_test:
        warn("The test part is left out, so that nothing is chosen on it.")
    for note in [*corpus.notes, *folds.notes]:
        warn(note)
    if doubt:
        warn(f"Scores on these folds are unverified, because {doubt}.")
    return Dataset.of(corpus, folds)
