"""Kills, outages, a full disk and races, with real processes."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from mlflow import MlflowClient

import cry_experiments as cry
from cry_experiments.common.paths import checkpoints_folder
from cry_experiments.tracking.runs import new_run
from feature_store.audio import find_audio
from feature_store.extractors import load_extractor
from feature_store.maintenance import compact, list_stored_sets
from feature_store.parts import part_paths
from feature_store.store import FeatureStore
from tests.support import (
    CRY,
    free_port,
    load_corpus,
    predictions_of,
    run_cry,
    runs_in,
    tracking_server,
    wait_until,
)

pytestmark = pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
COMPARE13, LOGMEL = load_extractor("compare13"), load_extractor("logmel")


def rows_of(store, extractor):
    return (
        pd.read_parquet(store.folder(extractor))
        .explode("features")
        .sort_values("file_sha256", kind="stable")
        .reset_index(drop=True)
    )


@pytest.mark.slow
def test_after_twenty_kills_at_random_moments_the_store_equals_an_uninterrupted_one(cries, cueless_cries, tmp_path):
    for corpus in (cries, cueless_cries):
        shutil.copytree(corpus, tmp_path / "audio" / corpus.name)
    # The command itself, but writing a part for every clip, so that kills land in writes too.
    script = "import cry_experiments.cli as c, feature_store.store as e; e._SECONDS_IN_A_BATCH = 0; c.main()"
    command, environment = (
        ["extract", "--data", tmp_path / "audio", "--jobs", "1", "--hear", "recording", "--level", "keep"],
        os.environ | {"CRY_HOME": str(tmp_path)},
    )
    killed, whole = FeatureStore(tmp_path / "features"), FeatureStore(tmp_path / "whole")
    for delay in np.random.default_rng(0).uniform(0, 0.15, 20):
        before = len(part_paths(killed.folder(COMPARE13)))
        with subprocess.Popen([sys.executable, "-c", script, *command], env=environment) as process:
            wait_until(lambda before=before: len(part_paths(killed.folder(COMPARE13))) > before, step=0.01)
            time.sleep(delay)
            process.kill()
        assert process.returncode == -signal.SIGKILL
    assert [
        run_cry(*words, env=environment).returncode for words in (["store", "verify"], command, ["store", "verify"])
    ] == [0] * 3
    whole.features(find_audio(tmp_path / "audio"), COMPARE13)
    pd.testing.assert_frame_equal(rows_of(killed, COMPARE13), rows_of(whole, COMPARE13), check_exact=True)


@pytest.mark.parametrize("at_call", ["write_bytes:1", "replace:1", "unlink:2", "unlink:5"])
def test_a_kill_at_each_step_of_compaction_loses_nothing(cries, tmp_path, at_call):
    store, clips = FeatureStore(tmp_path), find_audio(cries)[:6]
    expected = [np.asarray(store.features([clip], LOGMEL).values[0]) for clip in clips]
    script = """
import itertools, os, pathlib, sys
from feature_store.maintenance import compact
name, fatal = sys.argv[2].split(":")
original, calls = getattr(pathlib.Path, name), itertools.count(1)
setattr(pathlib.Path, name, lambda *a, **k: os.kill(os.getpid(), 9) if next(calls) == int(fatal) else original(*a, **k))
compact(pathlib.Path(sys.argv[1]))
"""
    assert subprocess.call([sys.executable, "-c", script, store.folder(LOGMEL), at_call]) == -signal.SIGKILL
    for _ in range(2):
        found = store.features(clips, LOGMEL)
        assert (found.extracted, list_stored_sets(tmp_path)[0].damaged) == (0, [])
        np.testing.assert_equal(list(map(np.asarray, found.values)), expected)
        compact(store.folder(LOGMEL))
    assert len(pd.read_parquet(store.folder(LOGMEL))) == 6


@pytest.mark.slow
def test_a_killed_training_goes_on_from_its_finished_fits_to_the_same_result(cries, client, experiment, tmp_path):
    settings = {"epochs": 120, "hidden": 17}
    options = {"data": cries, "folds": 3, "experiment": experiment, "jobs": 2}
    command = [*CRY, "train", "mlp", *(f"--{key}={value}" for key, value in (options | settings).items())]
    earlier = set(checkpoints_folder().glob("*/"))

    def kept():
        return [
            folder
            for folder in set(checkpoints_folder().glob("*/")) - earlier
            if (folder / "fold0/fit.json").exists()
            and (folder / "run").read_text() in {run.info.run_id for run in runs_in(client, experiment)}
        ]

    with subprocess.Popen(command, env=os.environ | {"TMPDIR": str(tmp_path)}, stderr=subprocess.PIPE) as process:
        (folder,) = wait_until(kept)
        process.kill()
        process.communicate()
    (killed,) = runs_in(client, experiment)
    assert (killed.info.status, len(list(tmp_path.glob("cry-scratch-*/")))) == ("RUNNING", 1)

    again = subprocess.run(
        [*command, "--json"], env=os.environ | {"TMPDIR": str(tmp_path)}, capture_output=True, text=True
    )
    resumed = json.loads(again.stdout)["run_id"]
    assert f"Going on from what run {killed.info.run_id}" in again.stderr
    assert [run.info.status for run in runs_in(client, experiment)] == ["FINISHED", "KILLED"]
    assert (folder.exists(), list(tmp_path.glob("cry-scratch-*"))) == (False, [])
    assert len(client.get_metric_history(resumed, "train_loss")) == 120
    fresh = cry.train("mlp", settings=settings, **options | {"jobs": 1})
    pd.testing.assert_frame_equal(predictions_of(client, resumed), predictions_of(client, fresh.run_id))


@pytest.mark.parametrize("scheme", ["http", "postgresql+psycopg"])
def test_a_store_that_is_down_at_the_start_is_named_at_once_and_its_password_is_not(scheme):
    address = f"{scheme}://someone:a-secret@127.0.0.1:{free_port()}"
    result = run_cry("compare", env=os.environ | {"MLFLOW_TRACKING_URI": address}, timeout=60)
    assert (result.returncode, result.stderr.count("\n"), "a-secret" in result.stderr) == (2, 1, False)
    assert "MLFLOW_TRACKING_URI" in result.stderr


@pytest.mark.slow
def test_training_outlasts_an_outage_whether_the_server_comes_back_in_time_or_not(cries, tmp_path):
    port = free_port()
    client, environment = (
        MlflowClient(f"http://127.0.0.1:{port}"),
        os.environ | {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{port}"},
    )

    def start(name, **variables):
        options = [
            "--data",
            cries,
            "--folds=2",
            "--jobs=1",
            "--epochs=300",
            "--hidden",
            str(len(name)),
            "--experiment",
            name,
        ]
        return subprocess.Popen(
            [*CRY, "train", "mlp", *options], env=environment | variables, stderr=subprocess.PIPE, text=True
        )

    with tracking_server(tmp_path, port):
        patient, hasty = start("patient"), start("hasty", MLFLOW_HTTP_REQUEST_MAX_RETRIES="0")
        wait_until(lambda: all(runs_in(client, name, "metrics.train_loss >= 0") for name in ("patient", "hasty")))
    assert "Finished fits and trials are kept" in hasty.communicate()[1]
    assert (hasty.returncode, patient.poll()) == (2, None)
    with tracking_server(tmp_path, port):
        assert "Going on from" in start("hasty").communicate()[1]
        assert "The run goes on" in patient.communicate()[1]
        for name in ("patient", "hasty"):
            run = runs_in(client, name)[0]
            assert (run.info.status, len(run.outputs.model_outputs)) == ("FINISHED", 1)
            assert len(client.get_metric_history(run.info.run_id, "fold2/train_loss")) == 300


@pytest.mark.slow
@pytest.mark.parametrize("full", ["CRY_HOME", "TMPDIR", "MLFLOW_TRACKING_URI"])
def test_a_full_disk_gets_a_message_and_harms_nothing(cries, tmp_path, full):
    """On a small file system in a namespace of the test's own, which is enlarged between two runs."""
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*namespace, "mount", "-t", "tmpfs", "small", tmp_path]):
        pytest.skip("a small file system can't be mounted here")
    script = """
mount -t tmpfs -o size=1500k small "$0" && cd "$0" || exit
"$@" train linear_svc --data "$DATA" --folds 2 --jobs 2; echo "status $?"
mount -o remount,size=200m "$0" && "$@" store verify && "$@" train linear_svc --data "$DATA" --folds 2 --jobs 1
"""
    place = f"sqlite:///{tmp_path}/mlflow.db" if full == "MLFLOW_TRACKING_URI" else str(tmp_path)
    environment = os.environ | {"DATA": str(cries), full: place}
    result = subprocess.run(
        [*namespace, "sh", "-c", script, tmp_path, *CRY], env=environment, capture_output=True, text=True
    )
    assert (result.returncode, "status 2" in result.stdout) == (0, True), result.stderr
    assert ("A disk is full" in result.stderr, "Traceback" in result.stderr) == (True, False), result.stderr


@pytest.mark.slow
def test_four_first_runs_at_once_in_an_empty_folder_all_finish(cries, tmp_path):
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    command = [*CRY, "train", "linear_svc", "--data", cries, "--folds=2", "--jobs=1", "--experiment=first", "--json"]
    command += ["--features=egemaps", "--copies=1"]
    options = {"cwd": tmp_path, "env": environment | {"CRY_HOME": str(tmp_path / "home")}, "stdout": subprocess.PIPE}
    printed = [
        json.loads(process.communicate()[0]) for process in [subprocess.Popen(command, **options) for _ in range(4)]
    ]
    assert len({result["metrics"]["cv_auc"] for result in printed}) == 1
    runs = runs_in(MlflowClient(f"sqlite:///{tmp_path}/mlflow.db"), "first")
    assert [run.info.status for run in runs] == ["FINISHED"] * 4
    assert not [stored.damaged for stored in list_stored_sets(tmp_path / "home/features") if stored.damaged]


def test_runs_that_record_a_new_corpus_at_the_same_moment_all_have_it(cries, client, experiment):
    corpus, together = load_corpus(cries, features="mfcc"), threading.Barrier(4)
    runs = [new_run("racing", "train", f"{experiment}-{number // 4}") for number in range(12)]
    with ThreadPoolExecutor(4) as threads:
        list(threads.map(lambda run: (together.wait(30), run.log_corpus(corpus, "training")), runs))
    assert [len(client.get_run(run.id).inputs.dataset_inputs) for run in runs] == [1] * 12
