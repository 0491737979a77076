"""Each undocumented part of MLflow that the project uses still does what it is used for."""

import json
import re
import shutil
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import mlflow
import pytest
from mlflow import MlflowClient
from mlflow.entities import Dataset, DatasetInput

from cry_experiments.tracking import mlflow_internals as internals
from cry_experiments.tracking.runs import new_run
from tests.support import ROOT

DOCUMENTED_MODULES = {"entities", "environment_variables", "exceptions", "models", "protos", "types"}


@pytest.fixture
def run(experiment):
    return new_run("internals", "test", experiment)


@pytest.fixture
def model_id(run, tmp_path):
    model_id = run.client.create_logged_model(run.experiment_id, "model", run.id).model_id
    (tmp_path / "model" / "data").mkdir(parents=True)
    (tmp_path / "model" / "data" / "note.txt").write_text("text")
    run.client.log_model_artifacts(model_id, str(tmp_path / "model"))
    run.client.finalize_logged_model(model_id, "READY")
    return model_id


def test_no_other_file_imports_an_undocumented_module_of_mlflow():
    for path in (ROOT / "cry_experiments").rglob("*.py"):
        if path.name != "mlflow_internals.py":
            imported = re.findall(r"^ *(?:from|import) mlflow\.(\w+)", path.read_text("utf-8"), re.MULTILINE)
            assert set(imported) <= DOCUMENTED_MODULES, path


def test_a_models_requirements_are_checked_unless_that_is_turned_off(tmp_path, monkeypatch):
    checked = []
    monkeypatch.setattr("mlflow.utils.requirements_utils._check_requirement_satisfied", checked.append)
    with internals.without_requirement_check():
        mlflow.pyfunc.save_model(tmp_path / "first", loader_module="any", pip_requirements=["numpy"])
    assert not checked
    mlflow.pyfunc.save_model(tmp_path / "second", loader_module="any", pip_requirements=["numpy"])
    assert "numpy" in checked


def test_a_download_from_a_run_or_a_model_shuts_down_its_thread_pool(run, model_id, tmp_path, monkeypatch):
    repositories = []
    get_repository = internals.get_artifact_repository

    def get_and_record(uri):
        repositories.append(get_repository(uri))
        return repositories[-1]

    monkeypatch.setattr(internals, "get_artifact_repository", get_and_record)
    monkeypatch.setenv("MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR", "false")  # a bar has a thread too
    run.log_folder(tmp_path / "model")
    for root in (run.client.get_run(run.id).info.artifact_uri, f"models:/{model_id}"):
        assert (internals.has_files(root, "data"), internals.has_files(root, "other")) == (True, False)
        threads = set(threading.enumerate())
        assert (internals.download(root, "data", str(tmp_path)) / "note.txt").read_text() == "text"
        assert set(threading.enumerate()) <= threads
        with pytest.raises(RuntimeError, match="after shutdown"):
            getattr(repositories[-1], "repo", repositories[-1]).thread_pool.submit(print)


def test_local_uris_and_paths_are_converted(tmp_path):
    assert internals.find_local_path(tmp_path.as_uri()) == tmp_path
    assert internals.find_local_path("mlflow-artifacts:/0/run") is None
    assert internals.path_to_local_sqlite_uri(str(tmp_path / "a.db")) == f"sqlite:///{(tmp_path / 'a.db').as_posix()}"


def test_a_run_gets_the_tags_that_mlflow_gives_its_own(run):
    assert {"mlflow.user", "mlflow.source.name"} <= set(run.client.get_run(run.id).data.tags)


def test_mlflow_links_a_logged_model_to_its_version_as_the_registry_does(run, model_id, experiment):
    mlflow.register_model(f"models:/{model_id}", experiment)
    links = json.loads(run.client.get_logged_model(model_id).tags[internals.MLFLOW_MODEL_VERSIONS])
    assert [(link["name"], int(link["version"])) for link in links] == [(experiment, 1)]


def test_a_status_is_asked_for_once_and_with_the_login(monkeypatch):
    logins = []

    class Unavailable(BaseHTTPRequestHandler):
        def do_GET(self):
            logins.append(self.headers["Authorization"])
            self.send_error(503)

    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "a")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "b")
    with HTTPServer(("127.0.0.1", 0), Unavailable) as server:
        threading.Thread(target=server.serve_forever).start()
        try:
            assert internals.request_status(f"http://127.0.0.1:{server.server_port}", "/api", timeout=5) == 503
        finally:
            server.shutdown()
    assert logins == ["Basic YTpi"]


def test_a_moved_store_keeps_its_old_path_in_no_table(tmp_path, monkeypatch):
    old = tmp_path / "old-place"
    old.mkdir()
    monkeypatch.chdir(old)
    internals.create_if_empty(old / "mlflow.db")
    uri = f"sqlite:///{(old / 'mlflow.db').as_posix()}"
    client = MlflowClient(uri, uri)
    run_id = client.create_run("0").info.run_id
    client.log_text(run_id, "text", "note.txt")
    model = client.create_logged_model("0", "model", run_id)
    client.create_registered_model("moved")
    client.create_model_version("moved", model.artifact_location, run_id)

    new = shutil.copytree(old, tmp_path / "new-place")
    internals.follow_move(new / "mlflow.db")
    with closing(sqlite3.connect(new / "mlflow.db")) as store:
        assert [line for line in store.iterdump() if "old-place" in line] == []


@pytest.mark.slow
def test_the_servers_application_answers_from_the_tracking_store(run):
    script = f"""
from starlette.testclient import TestClient
from cry_experiments.tracking.mlflow_internals import create_server_app
client = TestClient(create_server_app(), base_url="http://localhost:5000")
assert client.get("/api/2.0/mlflow/runs/get?run_id={run.id}").json()["run"]["info"]["run_name"] == "{run.name}"
"""
    subprocess.run([sys.executable, "-c", script], check=True)  # it sets MLflow's global stores


def test_a_deleted_models_files_are_listed_replaced_and_deleted_and_its_rows_purged(run, model_id, tmp_path):
    run.client.delete_logged_model(model_id)
    root = internals.get_logged_model(run.client, model_id).artifact_location
    (tmp_path / "note.txt").write_text("other")
    internals.replace_file(root, "data/note.txt", tmp_path / "note.txt")
    assert list(internals.list_files(root)) == ["data/note.txt"]
    assert (internals.find_local_path(root) / "data" / "note.txt").read_text() == "other"

    internals.delete_files(root)
    internals.purge_logged_model(run.client, model_id)
    assert list(internals.list_files(root)) == []
    assert internals.get_logged_model(run.client, model_id) is None


def test_edits_change_a_param_a_dataset_and_the_tags_of_a_deleted_run(run):
    run.log_params({"kept": "a", "gone": "b"})
    run.client.log_inputs(run.id, [DatasetInput(Dataset("old", "digest", "local", "{}"))])
    run.client.delete_run(run.id)
    edits = [
        internals.Edit("params", {"run_uuid": run.id, "key": "kept"}, value="it's"),
        internals.Edit("params", {"run_uuid": run.id, "key": "gone"}),
        internals.Edit("tags", {"run_uuid": run.id, "key": "added"}, value="c"),
        internals.Edit("datasets", {"experiment_id": int(run.experiment_id), "name": "old"}, "name", "new"),
    ]
    internals.apply_edits(run.client, edits)
    changed = run.client.get_run(run.id)
    assert (changed.data.params, changed.data.tags["added"]) == ({"kept": "it's"}, "c")
    assert changed.inputs.dataset_inputs[0].dataset.name == "new"
    assert edits[0].sql.startswith("UPDATE params SET value='it''s' WHERE")
