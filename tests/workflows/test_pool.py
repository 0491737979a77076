import gc
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from benchmarks.growth import generated
from cry_experiments.common.progress import FitContext
from cry_experiments.config import Config
from cry_experiments.data.rows import Rows
from cry_experiments.models import load_model
from cry_experiments.models.base import TrainingData
from cry_experiments.splitting.folds import make_folds
from cry_experiments.training import pool
from cry_experiments.training.fold_jobs import FoldJob
from feature_store.runtime.workers import Workers


@pytest.fixture
def table(monkeypatch):
    monkeypatch.setattr(pool, "_MIN_BYTES_TO_MAP", 0)
    clips, features = generated(300)
    return make_folds(clips, Config()), features[:, :50].copy()


def predictions(folds, features, workers):
    with pool.open_pool(features, workers) as opened:
        return next(opened.run([FoldJob(load_model("linear_svc", {}), folds, 1)])).predictions


def test_a_mapped_table_has_the_same_values_and_its_file_lasts_as_long_as_any_view(table):
    _, features = table
    mapped = pool.memory_map(features)
    path, view = Path(mapped.filename), mapped[10:]
    del mapped
    np.testing.assert_array_equal(view, features[10:])
    assert path.exists()
    del view
    gc.collect()
    assert not path.exists()


def test_quick_fits_start_no_workers(table, monkeypatch):
    monkeypatch.setattr("feature_store.runtime.workers._Processes.submit", None)
    pd.testing.assert_frame_equal(predictions(*table, Workers(2)), predictions(*table, Workers(1)))


@pytest.mark.parametrize("jobs", [1, pytest.param(2, marks=pytest.mark.slow)])
@pytest.mark.parametrize("part", [None, np.s_[::-1], np.s_[:, :20]], ids=["whole", "reversed", "columns"])
def test_fits_on_a_mapped_table_or_a_part_of_it_are_the_same(table, jobs, part, monkeypatch):
    monkeypatch.setattr(pool, "_SECONDS_TO_START_WORKERS", 0)
    folds, features = table
    tables = [whole if part is None else whole[part] for whole in (pool.memory_map(features), features)]
    pd.testing.assert_frame_equal(
        predictions(folds, tables[0], Workers(jobs)), predictions(folds, tables[1], Workers())
    )


def test_a_network_lets_go_of_its_rows_without_waiting_for_the_garbage_collector():
    features = np.random.default_rng(0).normal(size=(20, 5)).astype(np.float32)
    model, held = load_model("mlp", {"epochs": 1}), weakref.ref(features)
    data = TrainingData(Rows.of(features, np.array(list("ab") * 10), np.arange(20)), None, np.ones(2))
    model.load_libraries()
    gc.disable()
    try:
        model.fit(data, FitContext())
        del features, data
        assert held() is None
    finally:
        gc.enable()
