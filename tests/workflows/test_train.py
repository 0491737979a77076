import json
import os
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import balanced_accuracy_score

import cry_experiments as cry
from cry_experiments.data.named.synthetic import write_wav
from cry_experiments.pipeline.storage import read_pipeline
from feature_store.errors import InputError
from tests.support import (
    CRY,
    ROOT,
    artifact,
    class_folders,
    load_corpus,
    mlflow_run,
    predictions_of,
    runs_in,
    wait_until,
)


@pytest.fixture(scope="module")
def project_run(cries, client):
    values = [f"data={cries}", "folds=3", "test_size=0.25", "learning_rate=2e-2", "set=epochs=60 keep=256", "jobs=2"]
    mlflow_run("tabnet", "project", *values)
    (run,) = runs_in(client, "project")
    return run


def test_mlflow_run_makes_one_complete_run(project_run, client):
    run_id, data = project_run.info.run_id, project_run.data
    assert project_run.info.status == "FINISHED"
    assert project_run.info.run_name.startswith(f"tabnet {project_run.info.run_id[:4]} cries")
    assert data.params.items() >= {"epochs": "60", "resolved/n_d": "32", "features": "compare13", "seed": "0"}.items()
    assert data.tags.items() >= {"cry.model": "tabnet", "cry.split": "subject", "cry.synthetic": "true"}.items()
    assert "synthetic" in data.tags["mlflow.note.content"]
    assert project_run.inputs.dataset_inputs[0].dataset.digest == data.tags["cry.corpus"]

    scores = ["uar", "uar_low", "uar_high", "accuracy", "macro_f1", "auc", "recall/pain", "precision/pain", "f1/pain"]
    others = {"train_uar", "train_accuracy", "chance_uar", "majority_accuracy", "fit_seconds"}
    assert set(data.metrics) >= {f"{part}_{score}" for part in ("cv", "test") for score in scores} | others
    for curve in ("train_loss", "fold1/train_loss", "fold3/train_loss"):
        assert sorted(point.step for point in client.get_metric_history(run_id, curve)) == list(range(1, 61))
    assert {file.path for file in client.list_artifacts(run_id)} == {
        *("config.yaml", "class_weights.json", "predictions.parquet", "predictions.csv", "report.html"),
        *("confusion_matrix.png", "confusion_matrix.json", "selected_features.csv"),
        *("subjects.csv", "errors.csv", "feature_influence.csv", "versions.json", "flow.json", "manifest.csv"),
    }


def test_what_is_logged_follows_from_the_predictions(project_run, client):
    run_id, table = project_run.info.run_id, predictions_of(client, project_run.info.run_id)
    cv, test, train = (table[table["part"] == part] for part in ("cv", "test", "train"))
    assert (len(cv) + len(test), set(cv["clip"])) == (102, set(train["clip"]))
    assert set(cv["subject"]).isdisjoint(test["subject"])
    assert cv.groupby("subject")["fold"].nunique().max() == 1
    assert project_run.data.metrics["cv_uar"] == pytest.approx(balanced_accuracy_score(cv["label"], cv["predicted"]))
    assert project_run.data.metrics["cv_uar"] > 0.7

    confusion = json.loads(artifact(client, run_id, "confusion_matrix.json").read_text())
    assert confusion["counts"] == pd.crosstab(test["label"], test["predicted"]).to_numpy().tolist()
    weight = len(train) / 3 / (train["label"] == "pain").sum()
    assert json.loads(artifact(client, run_id, "class_weights.json").read_text())["pain"] == pytest.approx(weight)
    assert float(project_run.data.params["class_weight/pain"]) == pytest.approx(weight, rel=1e-5)


def test_config_yaml_gives_the_same_result_with_another_number_of_jobs(project_run, client):
    again = cry.train(config=artifact(client, project_run.info.run_id, "config.yaml"), jobs=1)
    pd.testing.assert_frame_equal(predictions_of(client, again.run_id), predictions_of(client, project_run.info.run_id))


def test_a_new_process_gives_a_clips_bytes_the_probabilities_of_its_stored_features(project_run, client, cries):
    model_id = project_run.outputs.model_outputs[0].model_id
    corpus = load_corpus(cries)
    clips = corpus.clips[:3]
    script = """
import sys, pathlib, mlflow
audio = [pathlib.Path(name).read_bytes() for name in sys.argv[2:]]
print(mlflow.pyfunc.load_model(sys.argv[1]).predict({"audio": audio}).to_json(double_precision=15))
"""
    printed = subprocess.check_output([sys.executable, "-c", script, f"models:/{model_id}", *clips["path"]])

    import mlflow

    folder = ROOT / mlflow.artifacts.download_artifacts(f"models:/{model_id}")
    expected = read_pipeline(folder / "data" / "classifier").predictor.answers(corpus.features, clips.index.to_numpy())
    expected = expected.drop(columns="how_often_right")  # the verdict decides whether it is given
    pd.testing.assert_frame_equal(
        pd.DataFrame(json.loads(printed))[expected.columns].reset_index(drop=True), expected, atol=1e-9
    )
    assert not [path for path in folder.rglob("*") if path.suffix in (".pkl", ".pt", ".pth", ".ckpt")]
    assert "cry" not in (folder / "requirements.txt").read_text()


@pytest.mark.parametrize(
    ("corpus", "options", "split", "verdict"),
    [
        ("cries", {}, "subject", "above_chance"),
        ("cueless_cries", {"copies": 1}, "subject", "chance"),
        ("cries", {"split": "clip"}, "clip", "leaky"),
    ],
)
def test_verdicts(request, client, corpus, options, split, verdict):
    result = cry.train("linear_svc", data=request.getfixturevalue(corpus), jobs=1, **options)
    tags = client.get_run(result.run_id).data.tags
    assert (tags["cry.split"], tags["cry.verdict"], result.verdict) == (split, verdict, verdict)


def test_awkward_names_and_bad_clips_reach_every_record_as_text(cries, client, tmp_path):
    folder = class_folders(cries, tmp_path / "données [1]")
    names = {"hunger": "faim (été) & $x_$", "pain": "faim [été] & $x_$", "tiredness": "थकान 疲"}
    for old, new in names.items():
        (folder / old).rename(folder / new)
    (folder / "=1+1").mkdir()
    write_wav(folder / "=1+1" / "quiet.wav", np.zeros(8000))
    result = cry.train("linear_svc", data=folder, split="clip", folds=2, jobs=1)
    assert result.verdict == "unverified"
    assert sum(key.startswith("cv_recall/") for key in client.get_run(result.run_id).data.metrics) == 3
    report = artifact(client, result.run_id, "report.html").read_text(encoding="utf-8")
    assert "faim (été) &amp; $x_$" in report
    assert "थकान 疲" in report
    assert (
        artifact(client, result.run_id, "skipped.csv").read_text().splitlines()[1].startswith("'=1+1/quiet.wav,silent")
    )


def test_a_failed_run_is_not_finished(cries, client, experiment):
    with pytest.raises(InputError, match="diverged"):
        cry.train("mlp", data=cries, jobs=1, experiment=experiment, settings={"learning_rate": 1e30, "hidden": "8,8"})
    assert [run.info.status for run in runs_in(client, experiment)] == ["FAILED"]


@pytest.mark.slow
@pytest.mark.skipif(os.name == "nt", reason="sends POSIX signals")
@pytest.mark.parametrize(("stop", "jobs"), [(signal.SIGTERM, "1"), (signal.SIGINT, "2")])
def test_an_interrupted_run_is_not_finished(cries, client, experiment, stop, jobs):
    options = ["--data", cries, "--experiment", experiment, "--jobs", jobs, "--epochs", "100000", "--hidden", "64"]
    with subprocess.Popen([*CRY, "train", "mlp", *options], stderr=subprocess.PIPE, text=True) as process:
        try:
            wait_until(lambda: runs_in(client, experiment, "metrics.train_loss >= 0"))
        finally:
            process.send_signal(stop)
        assert "Traceback" not in process.communicate()[1]
    assert process.returncode != 0
    assert [run.info.status for run in runs_in(client, experiment)] == ["KILLED"]
