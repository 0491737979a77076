"""Helpers that several test files use."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import requests

from cry_experiments.common.paths import open_feature_store
from cry_experiments.config import Config
from cry_experiments.data import corpus
from cry_experiments.data.feature_spec import FeatureSpec
from cry_experiments.data.sources import locate
from cry_experiments.tracking.runs import Run

ROOT = Path(__file__).parents[1]
CRY = [sys.executable, "-m", "cry_experiments"]


def run_cry(*arguments, **options):
    return subprocess.run([*CRY, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def load_corpus(data, framewise=False, **options):
    config = Config.parse({"data": data, **options})
    return corpus.load_corpus(config, replace(FeatureSpec.of(config), framewise=framewise), open_feature_store())


def list_clips(data, **options):
    config = Config.parse(options)
    return corpus.read_labelled_clips(locate(data), config, FeatureSpec.of(config))


def class_folders(cries, target):
    """A copy of a generated corpus without its manifest."""
    return Path(shutil.copytree(cries, target, ignore=shutil.ignore_patterns("manifest.csv")))


def clip_table(rows, **columns):
    """A corpus's table from (subject, label) pairs, each with audio of its own."""
    table = pd.DataFrame(rows, columns=["subject", "label"])
    audio = [np.random.default_rng(row).bytes(16).hex() for row in table.index]
    defaults = {"clip": [f"{row}.wav" for row in table.index], "audio": audio, "partition": "development", "fold": ""}
    table = table.assign(**defaults | columns)
    return table.assign(recording=table["audio"])


def mlflow_run(entry_point, experiment, *parameters, **options):
    command = [sys.executable, "-m", "mlflow", "run", ROOT, "-e", entry_point, "--env-manager", "local"]
    command += ["--experiment-name", experiment, *(f"-P{parameter}" for parameter in parameters)]
    return subprocess.run(command, check=True, env=with_this_python(), **options)


def with_this_python():
    return os.environ | {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])}


def predictions_of(client, run_id):
    return pd.read_parquet(artifact(client, run_id, "predictions.parquet"))


def manifest_of(cries, path, change=lambda table: table):
    """A changed manifest of a generated corpus, saved elsewhere, so that it doesn't count as synthetic."""
    table = change(pd.read_csv(cries / "manifest.csv"))
    table.assign(file=[cries / name for name in table["file"]]).to_csv(path, index=False)
    return path


def log_released_run(client, experiment):
    """Put the run of release 0.3.0 into a new experiment, and return its id."""
    folder = ROOT / "tests" / "released" / "0.3.0" / "run"
    logged = json.loads((folder / "run.json").read_text())
    tags = logged["tags"] | {"cry.corpus": experiment}
    run_id = client.create_run(client.create_experiment(experiment), tags=tags).info.run_id
    model = client.create_logged_model(client.get_run(run_id).info.experiment_id, source_run_id=run_id)
    run = Run(client, run_id)
    run.set_tags({"cry.model_id": model.model_id})
    run.log_params(logged["params"])
    run.log_metrics(logged["metrics"])
    run.log_folder(folder)
    run.end("FINISHED")
    return run_id


def answers(url):
    try:
        return requests.get(url, timeout=5).ok
    except requests.RequestException:
        return False


def artifact(client, run_id, name):
    return Path(client.download_artifacts(run_id, name))


def runs_in(client, experiment, query=""):
    found = client.get_experiment_by_name(experiment)
    return client.search_runs([found.experiment_id], query) if found else []


def wait_until(condition, seconds=120, step=0.1):
    deadline = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(step)
    return result


@contextmanager
def tracking_server(folder, port):
    command = [sys.executable, "-m", "mlflow", "server", "--host=127.0.0.1", f"--port={port}", "--workers=1"]
    environment = os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    store = f"--backend-store-uri=sqlite:///{folder}/server.db"
    with subprocess.Popen([*command, store], cwd=folder, env=environment, start_new_session=True) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/health"))
            yield
        finally:
            os.killpg(server.pid, signal.SIGKILL)


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
