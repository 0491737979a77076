"""Work that a command hands to copies of its process. Each test has a process of its own."""

import subprocess
import sys

import pandas as pd
import pytest

from tests.support import CRY, predictions_of, runs_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

PRELUDE = """
import os, sys, time
from feature_store.runtime import dedicate
from feature_store.runtime.workers import Workers
dedicate()
"""


def run(script):
    done = subprocess.run([sys.executable, "-c", PRELUDE + script], capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr


def test_a_copy_works_meanwhile_and_this_process_takes_over_if_it_fails():
    run("""
import multiprocessing
parent = os.getpid()
for workers in (Workers(1), Workers(2)):
    with workers.in_background(os.getpid) as result:
        assert (result() == parent) == workers.inline
for failure in (lambda: 1 / 0, lambda: os._exit(1)):
    with Workers(2).in_background(lambda: os.getpid() == parent or failure()) as result:
        assert result() is True
with Workers(2).in_background(lambda: time.sleep(600)):
    pass
assert not multiprocessing.active_children()
""")


@pytest.mark.slow
def test_workers_are_still_forked_during_a_run_in_a_local_store_and_after_a_download():
    run("""
from cry_experiments.tracking.history import find_run
from cry_experiments.tracking.runs import new_run
with new_run("forking", "test", "forking").ending() as run:
    run.log_files({"note.txt": "text"})
    assert find_run(run.id).artifact("note.txt") == b"text"
    assert Workers(2).forked
""")


@pytest.mark.slow
def test_registering_needs_no_matplotlib():
    run("""
import cry_experiments.workflows.register
assert "matplotlib" not in sys.modules
""")


@pytest.mark.slow
def test_trials_whose_folds_ran_ahead_have_the_same_predictions(cries, client, experiment, tmp_path):
    (tmp_path / "grid.yaml").write_text("grid: {keep: [3, 10, 30]}")
    predictions = {}
    for jobs in (1, 2):
        name = f"{experiment}-{jobs}"
        options = {"data": cries, "config": tmp_path / "grid.yaml", "study": name, "experiment": name, "jobs": jobs}
        options |= {"select": "anova", "features": "mfcc", "augment": "none"}
        subprocess.run(
            [*CRY, "sweep", "naive_bayes", *(f"--{key}={value}" for key, value in options.items())], check=True
        )
        trials = runs_in(client, name, "tags.`cry.kind` = 'trial'")
        predictions[jobs] = pd.concat([predictions_of(client, trial.info.run_id) for trial in trials])
        assert [trial.data.metrics["folds_scored"] for trial in trials] == [5] * 3
    pd.testing.assert_frame_equal(*predictions.values(), check_exact=True)
