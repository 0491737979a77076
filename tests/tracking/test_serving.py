import base64
import importlib.metadata
import json
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import mlflow
import numpy as np
import pandas as pd
import pytest
import requests

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.tracking import served
from cry_experiments.tracking.models import load_pipeline
from feature_store.audio import find_audio
from tests.support import answers, free_port, tracking_server, wait_until, with_this_python
from tests.tables import feature_table


@pytest.fixture(scope="module")
def model_uri(cries):
    run = cry.train("tabnet", data=cries, folds=1, jobs=1, settings={"epochs": 20})
    return f"runs:/{run.run_id}/model"


@pytest.fixture(scope="module")
def post(model_uri):
    port = free_port()
    command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", model_uri, "--env-manager", "local"]
    with subprocess.Popen([*command, "--host", "127.0.0.1", "--port", str(port)], env=with_this_python()) as server:
        try:
            wait_until(lambda: answers(f"http://127.0.0.1:{port}/ping"))
            yield lambda **request: requests.post(f"http://127.0.0.1:{port}/invocations", timeout=60, **request)
        finally:
            server.terminate()


def encoded(path):
    return base64.b64encode(path.read_bytes()).decode()


FORMS = [
    lambda audio: {"json": {"dataframe_records": [{"audio": audio}]}},
    lambda audio: {"json": {"dataframe_split": {"columns": ["audio"], "data": [[audio]]}}},
    lambda audio: {"json": {"inputs": {"audio": [audio]}}},
    lambda audio: {"json": {"instances": [{"audio": audio}]}},
    lambda audio: {"data": f"audio\n{audio}\n", "headers": {"Content-Type": "text/csv"}},
]


def test_eight_requests_at_once_in_every_form_get_the_answers_of_predict(post, model_uri, cries):
    clips = find_audio(cries)[::13]
    with ThreadPoolExecutor(8) as threads:
        responses = list(threads.map(lambda clip, form: post(**form(encoded(clip))), clips, FORMS * 2))
    found = pd.DataFrame([response.json()["predictions"][0] for response in responses])
    expected = cry.predict(model_uri, *clips).table.drop(columns=["file", "error"])
    assert list(found.pop("timeline")) == ["[]"] * 8
    found = found.astype({"how_often_right": float})  # JSON has null where there is no share
    pd.testing.assert_frame_equal(found, expected, atol=1e-5, check_dtype=False)


@pytest.mark.parametrize("form", FORMS[:4])
def test_a_browsers_data_address_gets_the_answer_of_its_audio(post, form, cries):
    audio = encoded(find_audio(cries)[0])
    expected = post(**form(audio)).json()["predictions"]
    assert post(**form(f"data:audio/webm;codecs=opus;base64,{audio}")).json()["predictions"] == expected


def test_more_audio_than_the_server_has_time_for_is_refused_with_the_remedy(post, tmp_path):
    write_wav(tmp_path / "long.wav", np.zeros(16000 * 100))
    response = post(json={"inputs": {"audio": [encoded(tmp_path / "long.wav")] * 10}})
    assert response.status_code == 400
    assert re.search("60 s, which is enough for 15 minutes .* --timeout", response.json()["message"])


@pytest.mark.parametrize("form", FORMS)
def test_bad_audio_gets_a_400_that_names_the_cause(post, form, tmp_path):
    write_wav(tmp_path / "quiet.wav", np.zeros(8000))
    for audio, cause in {
        encoded(tmp_path / "quiet.wav"): "silent",
        base64.b64encode(b"?" * 99).decode(): "corrupt",
    }.items():
        response = post(**form(audio))
        assert (response.status_code, response.json()["message"][: 22 + len(cause)]) == (
            400,
            f"The audio in row 0 is {cause}",
        )


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX")
def test_mlflow_takes_a_runs_model_from_a_server_that_keeps_the_artifacts(tmp_path, monkeypatch):
    port = free_port()
    table = feature_table(tmp_path / "table.csv")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", server := f"http://127.0.0.1:{port}")
    with tracking_server(tmp_path, port):
        run = cry.train("linear_svc", data=table, folds=2, jobs=1)
        uri = f"runs:/{run.run_id}/model"
        expected = list(cry.predict(uri, table).table["label"])
        assert mlflow.register_model(uri, "by mlflow").source == run.model_uri
        card = mlflow.MlflowClient().get_model_version("ward", cry.register(name="ward").version).description
        command = [sys.executable, "-m", "mlflow", "models", "predict", "-m", uri, "--env-manager", "local"]
        command += ["-t", "csv", "-i", table, "-o", tmp_path / "answers.json"]
        subprocess.run(command, check=True, env=with_this_python(), timeout=60)
    answered = json.loads((tmp_path / "answers.json").read_text())["predictions"]
    assert [answer["label"] for answer in answered] == expected
    assert f"For these calls, set MLFLOW_TRACKING_URI to {server} first." in card


def test_a_request_past_the_limit_is_refused(model_uri, monkeypatch):
    monkeypatch.setattr(served, "MAX_REQUEST_BYTES", 100)
    with pytest.raises(mlflow.MlflowException, match="limited to"):
        served.ServedModel(load_pipeline(model_uri)).predict(pd.DataFrame({"audio": [b"?" * 101]}))


def test_the_model_runs_on_its_own_code_and_its_listed_requirements(model_uri, cries, tmp_path):
    folder = Path(mlflow.artifacts.download_artifacts(model_uri, dst_path=str(tmp_path)))
    script = """
import json, pathlib, sys, mlflow
mlflow.pyfunc.load_model(sys.argv[1]).predict({"audio": [pathlib.Path(sys.argv[2]).read_bytes()]})
print(json.dumps([module.__file__ for name, module in sys.modules.items() if name.startswith("cry_")]))
"""
    files = json.loads(subprocess.check_output([sys.executable, "-c", script, folder, find_audio(cries)[0]]))
    assert len(files) > 20
    assert all(Path(file).is_relative_to(folder) for file in files)
    sources = "\n".join(Path(file).read_text(encoding="utf-8") for file in files)
    imported = set(re.findall(r"^(?:from|import) (\w+)", sources, re.MULTILINE)) - {next(folder.glob("code/*")).name}
    packages = importlib.metadata.packages_distributions()
    listed = {line.split("==")[0] for line in (folder / "requirements.txt").read_text().splitlines()}
    for module in imported - sys.stdlib_module_names:
        assert listed & {name.lower().replace("_", "-") for name in packages[module]}, module
