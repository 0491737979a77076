"""What every scored run checks beside its model."""

from dataclasses import replace

import numpy as np
from threadpoolctl import threadpool_limits

from cry_experiments.config import Config
from cry_experiments.data.corpus import Corpus
from cry_experiments.splitting.folds import Folds
from cry_experiments.splitting.voices import check_subject_ids
from cry_experiments.training.shortcuts import with_shortcuts
from feature_store.recording_statistics import DEVIATION, MEAN


def checked(folds: Folds, corpus: Corpus, config: Config) -> Folds:
    """Adds the shortcuts' answers, and any doubt about the subject ids."""
    with threadpool_limits(1):  # as in the fits, so that the number of cores changes no result
        return replace(with_shortcuts(folds, corpus, config), doubt=doubt_about(corpus, config))


def doubt_about(corpus: Corpus, config: Config) -> str | None:
    rows, voices = corpus.clips.index, None
    if corpus.kind == "audio":
        means = corpus.statistics[rows, MEAN]
        voices = np.hstack([means - means.mean(axis=1, keepdims=True), corpus.statistics[rows, DEVIATION]])
    elif config.subject_pattern or len(corpus.unvetted_columns) < len(corpus.feature_names) / 2:
        voices = corpus.features[rows, :: 1 + len(corpus.feature_names) // 1000]  # any other table may hold no sound
    return check_subject_ids(corpus.clips, voices, bool(config.distinct_subjects))
