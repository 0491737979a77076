"""A first command, a folder that moves, and machines unlike the one that this was written on."""

import json
import os
import random
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import mlflow
import pytest
import torch
from mlflow import MlflowClient
from mlflow.store.tracking.dbmodels.initial_models import Base
from mlflow.utils.file_utils import local_file_uri_to_path
from mlflow.utils.string_utils import mslex_quote
from sqlalchemy import NullPool, create_engine

import cry_experiments as cry
from cry_experiments.cli import _remove_double_quoting
from cry_experiments.common.paths import home
from cry_experiments.models import load_model
from cry_experiments.models.neural import _devices
from cry_experiments.tracking import server
from cry_experiments.tracking.client import connect
from cry_experiments.tracking.mlflow_internals import create_if_empty, follow_move
from feature_store import pretrained
from feature_store.audio import find_audio
from feature_store.errors import InputError
from tests.support import CRY, mlflow_run, run_cry, wait_until
from tests.tables import feature_table

posix = pytest.mark.skipif(os.name == "nt", reason="needs POSIX")


@pytest.fixture
def default_store(monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri := mlflow.get_tracking_uri())
    monkeypatch.delenv("MLFLOW_TRACKING_URI")
    yield
    mlflow.set_tracking_uri(None)
    os.environ["MLFLOW_TRACKING_URI"] = uri


def client_in(folder):
    return MlflowClient(f"sqlite:///{folder.as_posix()}/mlflow.db")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@posix
@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, getattr(signal, "SIGKILL", None)] * 2)
def test_a_first_command_that_is_stopped_while_it_makes_the_store_works_again(default_store, tmp_path, stop):
    audit = [*CRY, "audit", "--data", feature_table(tmp_path / "table.csv"), "--jobs", "1"]
    with subprocess.Popen(audit, cwd=tmp_path, stderr=subprocess.DEVNULL) as process:
        wait_until((tmp_path / "mlflow.db").exists, step=0.005)
        time.sleep(random.Random(tmp_path.name).uniform(0, 1))
        process.send_signal(stop)
    assert "There is no finished training run" in run_cry("compare", cwd=tmp_path).stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: cry.predict("models:/cry-classifier/1", "."), "no tracking store at .*mlflow.db. Go to the folder"),
        (lambda: cry.predict(f"runs:/{'a' * 32}/model", "."), "no tracking store"),
        (lambda: cry.export("1a2b", "exported"), "1a2b"),
        (lambda: cry.register("1a2b"), "There is no run '1a2b'.*no tracking store"),
        (lambda: cry.compare(), "no finished training run"),
        (lambda: cry.train("linear_svc", data="absent.csv"), "absent.csv"),
        (lambda: cry.sweep("linear_svc", data="absent.csv"), "absent.csv"),
    ],
)
def test_a_failed_call_leaves_no_empty_store(default_store, tmp_path, monkeypatch, call, message):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InputError, match=message):
        call()
    assert list(tmp_path.iterdir()) == []


def test_a_store_that_mlflow_itself_left_half_made_is_made_again(default_store, tmp_path, monkeypatch):
    engine = create_engine(f"sqlite:///{tmp_path.as_posix()}/mlflow.db", poolclass=NullPool)
    Base.metadata.create_all(engine)
    with engine.begin() as database:
        database.exec_driver_sql("ALTER TABLE metrics ADD COLUMN step BIGINT")  # a migration, not yet recorded
    monkeypatch.chdir(tmp_path)
    assert Path(local_file_uri_to_path(connect().create_run("0").info.artifact_uri)).is_relative_to(tmp_path)


def test_a_database_with_anything_in_it_is_never_replaced(tmp_path):
    with closing(sqlite3.connect(tmp_path / "mlflow.db")) as database:
        database.executescript("CREATE TABLE notes (text); INSERT INTO notes VALUES ('mine')")
    before = files_in(tmp_path)
    create_if_empty(tmp_path / "mlflow.db")
    assert files_in(tmp_path) == before


def test_the_runs_of_an_older_mlflow_are_left_alone(default_store, tmp_path, monkeypatch):
    (tmp_path / "mlruns/0").mkdir(parents=True)
    (tmp_path / "mlruns/0/meta.yaml").write_text("name: Default\n")
    before = files_in(tmp_path / "mlruns")
    monkeypatch.chdir(tmp_path)
    run = connect().create_run("0")
    assert (client_in(tmp_path).get_run(run.info.run_id).info, files_in(tmp_path / "mlruns")) == (run.info, before)


@pytest.fixture(scope="module")
def blank_store(tmp_path_factory):
    create_if_empty(database := tmp_path_factory.mktemp("blank") / "mlflow.db")
    return database


@pytest.fixture
def project(blank_store, tmp_path):
    """Makes a folder with a store, and with a finished run if its `artifacts` are given a folder."""

    def make(artifacts):
        (folder := tmp_path / "project").mkdir()
        with closing(sqlite3.connect(shutil.copy(blank_store, folder))) as database, database:
            location = (artifacts or folder) / "mlruns" / "0"
            database.execute("UPDATE experiments SET artifact_location = ?", [location.as_posix()])
        if artifacts:
            run_id = client_in(folder).create_run("0").info.run_id
            client_in(folder).log_text(run_id, "kept", "note.txt")
            client_in(folder).set_terminated(run_id)
        return folder

    return make


def places_of_runs(folder):
    follow_move(folder / "mlflow.db")
    client_in(folder).create_run("0")
    return {
        Path(local_file_uri_to_path(run.info.artifact_uri)).parents[3] for run in client_in(folder).search_runs("0")
    }


@pytest.mark.parametrize("carry", [pytest.param(shutil.move, marks=posix), shutil.copytree])
@pytest.mark.parametrize("used", [True, False])
def test_a_moved_or_copied_store_uses_its_own_folder(project, tmp_path, carry, used):
    carry(project(tmp_path / "project" if used else None), new := tmp_path / "thèse 2")
    assert places_of_runs(new) == {new}


@pytest.mark.parametrize("mounted", [True, False])
def test_artifacts_that_were_put_elsewhere_stay_there(project, tmp_path, mounted):
    shutil.copytree(project(disk := tmp_path / "disk"), new := tmp_path / "new")
    if not mounted:
        shutil.rmtree(disk)
    assert places_of_runs(new) == {disk}


@pytest.mark.slow
def test_a_project_goes_on_in_a_renamed_folder_and_its_copy_leaves_it_alone(default_store, cries, tmp_path):
    def cry(folder, *arguments):
        result = run_cry(*arguments, "--json", cwd=folder)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    old, new, copy = tmp_path / "old", tmp_path / "new name", tmp_path / "copy"
    sweep = ["sweep", "linear_svc", "--data", cries, "--folds=2", "--jobs=1"]
    old.mkdir()
    first = cry(old, *sweep, "--trials=1")
    cry(old, "register", "--name=moved", "--force")
    old.rename(new)
    assert cry(new, "predict", "models:/moved@champion", find_audio(cries / "pain")[0])[0]["label"] == "pain"
    assert cry(new, *sweep, "--trials=2")["run_id"] == first["run_id"]
    before = files_in(shutil.copytree(new, copy) and new)
    mlflow_run("compare", "Default", cwd=copy)
    assert (old.exists(), files_in(new) == before) == (False, True)


def test_a_home_that_is_a_file_is_named(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CRY_HOME", str(tmp_path / "file" / "home"))
    with pytest.raises(InputError, match="Set CRY_HOME"):
        home()


@pytest.mark.slow
@pytest.mark.parametrize("below", ["", "new"])
def test_a_read_only_home_gets_a_message(cries, tmp_path, below):
    namespace = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.call([*namespace, "mount", "-t", "tmpfs", "none", tmp_path]):
        pytest.skip("a file system can't be mounted here")
    command = [*namespace, "sh", "-c", 'mount -t tmpfs -o ro none "$0" && "$@"', tmp_path, *CRY, "extract", "--jobs=1"]
    environment = os.environ | {"CRY_HOME": str(tmp_path / below)}
    result = subprocess.run([*command, "--data", cries], env=environment, capture_output=True, text=True)
    assert (result.returncode, "Set CRY_HOME" in result.stderr, "Traceback" in result.stderr) == (2, True, False)


@pytest.mark.slow
def test_behind_a_proxy_that_refuses_the_hub_cached_weights_load_and_others_are_named(tiny_resnet, tmp_path):
    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(403)

    cached = tmp_path / "models--lab--cached"
    shutil.copytree(tiny_resnet, cached / "snapshots" / ("a" * 40))
    (cached / "refs").mkdir()
    (cached / "refs/main").write_text("a" * 40)
    script = """
from transformers import ResNetModel
from feature_store.pretrained import find_pretrained
print(type(find_pretrained("lab/cached").load(ResNetModel)).__name__)
find_pretrained("lab/absent")
"""
    with HTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.01,)).start()
        address = f"127.0.0.1:{proxy.server_port}"
        environment = {name: value for name, value in os.environ.items() if "PROXY" not in name.upper()}
        environment |= {"HTTPS_PROXY": f"http://{address}", "HF_ENDPOINT": f"https://{address}"}
        environment |= {"HF_HUB_CACHE": str(tmp_path)}
        result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        proxy.shutdown()
    assert result.stdout == "ResNetModel\n", result.stderr
    assert "InputError: 'lab/absent' is no folder here" in result.stderr


def test_the_ui_takes_the_next_port_unless_one_was_asked_for(monkeypatch):
    with socket.create_server((server.HOST, 0)) as taken, socket.socket() as next_one:
        port = taken.getsockname()[1]
        try:
            next_one.bind((server.HOST, port + 1))
        except OSError:
            pytest.skip("another program has the next port")
        monkeypatch.setattr(server, "FIRST_PORT", port)
        assert server.choose_port(None) == port + 1
        with pytest.raises(InputError, match=f"Port {port} is in use"):
            server.choose_port(port)


@pytest.mark.parametrize("values", [["compare", ""], ["predict", "models:/a@b", r"C:\My cries (2)\a.wav", "--csv"]])
def test_values_that_mlflow_quoted_twice_for_cmd_arrive_whole(values):
    """Its second quoting makes the first one's marks ordinary characters, which no longer hold spaces together."""
    assert _remove_double_quoting(" ".join(map(mslex_quote, values)).split()) == values
    assert _remove_double_quoting(values) == values


def test_a_gpu_that_torch_cant_compute_on_is_not_chosen(monkeypatch):
    if torch.cuda.is_available() or torch.backends.mps.is_available():
        pytest.skip("this machine's GPU may work")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    assert _devices.choose_device.__wrapped__("auto") == "cpu"
    with pytest.raises(InputError, match="can't compute on cuda"):
        _devices.choose_device.__wrapped__("cuda")


def test_a_fit_keeps_the_random_state_of_its_own_gpu_and_touches_no_other(monkeypatch):
    states = {1: "start"}
    number = lambda device: getattr(device, "index", device)  # noqa: E731
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda device: states[number(device)])
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, device: states.update({number(device): state}))
    with _devices.forked_rng("cpu"), _devices.forked_rng("cuda:1"):
        states[1] = "epoch 3"
        saved = _devices.rng_states("cuda:1")
    assert states == {1: "start"}
    _devices.set_rng_states(saved, "cuda:1")
    assert states == {1: "epoch 3"}


def test_a_torchvision_built_for_another_torch_is_named(tmp_path, monkeypatch):
    (tmp_path / "torchvision.py").write_text("raise RuntimeError('operator torchvision::nms does not exist')")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "torchvision", raising=False)
    pretrained.require_working_torchvision.cache_clear()
    with pytest.raises(InputError, match="pip uninstall -y torchvision"):
        load_model("mlp", {}).device("cpu")
