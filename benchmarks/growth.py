"""Time and memory of five-fold training: on the large table, and on generated tables of growing size."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from benchmarks.large_table import large_corpus
from benchmarks.measuring import Cost, Result, apart, measured
from cry_experiments.config import Config
from cry_experiments.data.rows import block_slices
from cry_experiments.evaluation.assessment import Assessment
from cry_experiments.models import load_model
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training.cross_validation import cross_validate
from cry_experiments.training.fold_jobs import FoldJob
from cry_experiments.training.pool import memory_map, open_pool
from feature_store.runtime.workers import Workers

WIDTH = 6373
ONE_EPOCH = {"linear_svc": {}, "mlp": {"epochs": 1}, "tabnet": {"epochs": 1}}


def generated(rows: int) -> tuple[pd.DataFrame, np.ndarray]:
    """Correlated features, six classes that overlap, and fifty clips for each subject."""
    rng = np.random.default_rng(0)
    labels, mixing = rng.integers(6, size=rows), rng.standard_normal((64, WIDTH), np.float32) / 8
    features = rng.standard_normal((rows, WIDTH), np.float32)
    for block in block_slices(rows, 1024):
        features[block] += (rng.normal(size=(len(labels[block]), 64)) + np.eye(64)[labels[block]]).astype("f") @ mixing
    names = [f"{row:012}" for row in range(rows)]
    clips = {"clip": names, "audio": names, "recording": names, "label": labels, "subject": np.arange(rows) // 50}
    return pd.DataFrame(clips).astype("str").assign(partition="development", fold=""), features


def train(name: str, clips: pd.DataFrame, features: np.ndarray, jobs: int) -> Cost:
    """A table that is mapped counts for as much of it as is read into memory, and any other in full."""
    model = load_model(name, ONE_EPOCH[name])
    with open_pool(features, Workers(jobs)) as pool:
        if jobs > 1:  # so that the workers' imports are counted as imports
            few = make_folds(clips.groupby("label").sample(40, random_state=0), Config())
            list(pool.run([FoldJob(model, few)] * 2 * jobs))
        with measured() as cost:
            trained = cross_validate(FoldJob(model, make_folds(clips, Config())), pool)
            Assessment(trained.predictions, "subject").metrics()
    cost.megabytes += 0 if isinstance(features, np.memmap) else features.nbytes / 1e6
    cost.detail = f"memory {cost.megabytes * 1e6 / features.nbytes:.1f}× the table"
    return cost


def on_large_table(data: str, name: str) -> Cost:
    corpus = large_corpus(data)
    corpus = replace(corpus, features=memory_map(corpus.features))
    return train(name, corpus.clips, corpus.features, jobs=2)


def on_generated(rows: int, name: str) -> Cost:
    clips, features = generated(rows)
    features = memory_map(features)
    return train(name, clips, features, jobs=2)


def run(data: str) -> Iterator[Result]:
    for name in ONE_EPOCH:
        cost = apart(on_large_table, data, name)
        yield Result(f"Five folds, {name}, large table", cost, None, cost.detail)
    for name in ("linear_svc", "mlp"):
        for rows in (1_300, 13_000, 130_000):
            cost = apart(on_generated, rows, name)
            yield Result(f"Five folds, {name}, {rows:,} rows", cost, None, cost.detail)
