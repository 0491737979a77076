import json
import os
import shlex
import subprocess
import sys

import pytest
import yaml
from mlflow.projects._project_spec import load_project

from feature_store.audio import find_audio
from tests.support import ROOT, manifest_of, run_cry


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "cry_experiments", "--help"]
    imports = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    imported = {line.split("|")[-1].strip() for line in imports.splitlines()}
    assert "typer" in imported
    assert imported.isdisjoint({"torch", "mlflow", "sklearn", "pandas"})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["train", "tabnett"], "Did you mean 'tabnet'"),
        (["train", "majority", "--set", "kep=3"], "Did you mean 'keep'"),
        (["train", "--set", "epochs"], "KEY=VALUE"),
        (["train", "--epocs", "3"], "Did you mean 'epochs'"),
        (["sweep", "--trails", "5"], "Did you mean --trials"),
        (["extract", "--data", "nowhere"], "nowhere doesn't exist"),
    ],
)
def test_a_mistake_gets_one_message_and_status_2(arguments, message):
    result = run_cry(*arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_json_is_all_that_goes_to_standard_output(cries):
    result = run_cry("train", "majority", "--data", cries, "--jobs", "1", "--json")
    printed = json.loads(result.stdout)
    assert set(printed) == {"run_id", "model_uri", "verdict", "metrics"}
    assert printed["metrics"]["cv_uar"] == pytest.approx(1 / 3)
    assert "102 clips from 18 known subjects" in result.stderr


@pytest.mark.slow
def test_every_entry_point_runs_its_command(cries, tiny_resnet, tmp_path):
    """With the arguments that MLflow makes of its parameters, and in one process for the sake of time."""
    manifest = manifest_of(
        cries, tmp_path / "m.csv", lambda table: table.query("subject < 'infant10' and label != 'tiredness'")
    )
    others = manifest_of(cries, tmp_path / "o.csv", lambda table: table.query("subject >= 'infant10'"))
    corpus, clip = {"data": manifest, "features": "mfcc", "jobs": 1}, {"path": find_audio(cries)[0], "jobs": 1}
    quick = corpus | {"folds": 1, "epochs": 1}
    parameters = {
        **dict.fromkeys(("extract", "audit"), corpus),
        **dict.fromkeys(("main", "tabnet", "mlp", "train"), quick),
        **dict.fromkeys(("linear_svc", "pairwise"), corpus | {"folds": 1}),
        "cnn": quick | {"backbone": tiny_resnet, "image_size": 32},
        "sweep": quick | {"trials": 1},
        "select": corpus | {"folds": 1, "models": "knn", "selectors": "anova"},
        "compare": {},
        "register": {"force": "true"},
        "predict": clip,
        "export": {"folder": "exported"},
        "segment": clip,
        "evaluate": {"data": others, "jobs": 1},
        "curve": corpus | {"folds": 1},
        "report": {"run": "RUN", "out": "paper", "force": "true"},
        "reproduce": quick | {"max_iter": 2},
        "auto": corpus | {"folds": 2, "augment": "none", "minutes": 1},
        "ensemble": {"runs": "TWO_RUNS"},
    }
    assert parameters.keys() == yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"].keys()
    project = load_project(ROOT)
    commands = [
        shlex.split(
            project.get_entry_point(name).compute_command({key: str(value) for key, value in given.items()}, tmp_path)
        )
        for name, given in parameters.items()
    ]
    assert {tuple(words[:3]) for words in commands} == {("python", "-m", "cry_experiments")}
    script = f"""
import sys
from cry_experiments.cli import main
from cry_experiments.tracking.history import find_trained_runs
for sys.argv in {[words[2:] for words in commands]}:
    ids = [run.id for run in find_trained_runs(None)] if {{"RUN", "TWO_RUNS"}} & set(sys.argv) else [""]
    sys.argv = [{{"RUN": ids[0], "TWO_RUNS": " ".join(ids[:2])}}.get(word, word) for word in sys.argv]
    try:
        main()
    except SystemExit as end:
        assert not end.code, sys.argv
"""
    environment = {name: value for name, value in os.environ.items() if name != "MLFLOW_TRACKING_URI"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
    assert (tmp_path / "paper" / "methods.md").exists()


def test_a_tracking_store_that_mlflow_refuses_is_a_mistake_not_a_crash():
    result = run_cry("compare", env=os.environ | {"MLFLOW_TRACKING_URI": "./mlruns"})
    assert result.returncode == 2
    assert "check MLFLOW_TRACKING_URI" in result.stderr
