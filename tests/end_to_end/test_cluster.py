"""A Dask cluster of real processes, on loopback."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pandas as pd
import pytest
from distributed import Client

import cry_experiments as cry
from feature_store.audio import find_audio
from feature_store.errors import InputError
from feature_store.extractors import load_extractor
from feature_store.preprocessing import with_normalisation, with_trimming
from feature_store.store import FeatureStore
from tests.support import ROOT, free_port, predictions_of, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture
def cluster():
    """Its address, and a function that adds a worker and returns that worker's process."""
    address = f"tcp://127.0.0.1:{free_port()}"
    with ExitStack() as running:

        def start(*arguments, **options):
            command = [sys.executable, "-m", "dask", *arguments, "--no-dashboard", "--dashboard-address=127.0.0.1:0"]
            process = running.enter_context(subprocess.Popen(command, **options))
            running.callback(process.kill)
            return process

        def add_worker(**options):
            before = len(client.nthreads())
            worker = start("worker", address, "--host=127.0.0.1", "--nthreads=1", "--no-nanny", **options)
            client.wait_for_workers(before + 1, timeout=60)
            return worker

        start("scheduler", f"--host={address}")
        client = running.enter_context(Client(address, timeout=60, set_as_default=False))
        yield address, client, add_worker


def killing_one(worker, client, condition, work):
    """The result of `work`, during which the worker is killed with a task in hand."""
    with ThreadPoolExecutor(1) as thread:
        killer = thread.submit(
            lambda: (wait_until(lambda: condition() and all(client.processing().values())), worker.kill())
        )
        result = work()
        assert killer.done()
        killer.result()
    return result


def test_two_workers_give_the_features_and_predictions_of_one_process_even_if_one_is_killed(
    cluster, cries, cueless_cries, client, tmp_path, monkeypatch
):
    address, dask, add_worker = cluster
    settings = {"epochs": 150, "hidden": 16}
    alone = predictions_of(client, cry.train("mlp", data=cries, folds=3, settings=settings, jobs=1).run_id)
    monkeypatch.setenv("CRY_HOME", str(tmp_path / "home"))
    for corpus in (cries, cueless_cries):
        shutil.copytree(corpus, tmp_path / "audio" / corpus.name)

    add_worker()
    extraction = killing_one(
        add_worker(), dask, lambda: True, lambda: cry.extract(data=tmp_path / "audio", cluster=address)
    )
    paths, compare13 = find_audio(tmp_path / "audio"), with_trimming(with_normalisation(load_extractor("compare13")))
    spread, local = (
        FeatureStore(root).features(paths, compare13) for root in (tmp_path / "home/features", tmp_path / "local")
    )
    assert (extraction.extracted, spread.extracted, local.extracted) == (204, 0, 204)
    np.testing.assert_array_equal(spread.values, local.values)

    def both_are_training():
        return sum(path.stat().st_size > 0 for path in tmp_path.glob("home/scratch/**/*.jsonl")) > 1

    run = killing_one(
        add_worker(),
        dask,
        both_are_training,
        lambda: cry.train("mlp", data=cries, folds=3, settings=settings, cluster=address),
    )
    pd.testing.assert_frame_equal(predictions_of(client, run.run_id), alone, check_exact=True)
    assert (
        len(client.get_metric_history(run.run_id, "train_loss"))
        == len(client.get_metric_history(run.run_id, "fold1/train_loss"))
        == 150
    )
    assert cry.sweep("linear_svc", data=cries, folds=2, trials=3, study="on-a-cluster", cluster=address).trials == 3


def test_a_worker_with_other_code_and_a_missing_scheduler_are_refused(cluster, cries, tmp_path):
    address, _, add_worker = cluster
    for package in ("cry_experiments", "feature_store"):
        shutil.copytree(ROOT / package, tmp_path / package)
    (tmp_path / "feature_store" / "newer.py").touch()
    add_worker(env=os.environ | {"PYTHONPATH": str(tmp_path)})
    with pytest.raises(InputError, match="another version"):
        cry.extract(data=cries, cluster=address)
    with pytest.raises(InputError, match="No Dask scheduler answers"):
        cry.extract(data=cries, cluster=f"tcp://127.0.0.1:{free_port()}")
