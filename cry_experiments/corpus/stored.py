"""A table's clips in the feature store."""

import pandas as pd

from cry_experiments.home import feature_store
from cry_experiments.terminal import progress_bar
from feature_store.extractors import Measure
from feature_store.store import Clip, Features
from feature_store.workers import Workers


def stored(clips: pd.DataFrame, measure: Measure, workers: Workers, title: str, in_memory: bool = False) -> Features:
    """What is missing is computed, behind a progress bar with the `title`."""
    spans = clips["span"] if "span" in clips else [None] * len(clips)
    with progress_bar(title) as advance:
        return feature_store().features(list(map(Clip, clips["path"], spans)), measure, workers, advance, in_memory)
