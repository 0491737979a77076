import json
import os
import re
import subprocess
import sys
import tomllib

import pytest
import yaml

from cry_experiments.cli.commands import app
from feature_store.runtime.plugins import plugin_names
from tests.support import ROOT, run_cry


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


def test_conda_yaml_and_the_constraints_pin_every_dependency_alike():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    pins = dict(line.split("==") for line in (ROOT / "constraints.txt").read_text().splitlines() if "==" in line)
    names = [re.match(r"[\w-]+", requirement)[0] for requirement in project["dependencies"]]
    conda = yaml.safe_load((ROOT / "conda.yaml").read_text())
    assert conda["dependencies"][-1]["pip"] == [f"{name}=={pins[name]}" for name in names]
    assert conda["channels"] == ["conda-forge"]


def test_every_entry_point_runs_a_command():
    commands = {command.name or command.callback.__name__ for command in app.registered_commands}
    for entry in yaml.safe_load((ROOT / "MLproject").read_text())["entry_points"].values():
        command, *models = entry["command"].removeprefix("python -m cry_experiments ").split()
        assert command in commands
        assert set(models) <= {
            *plugin_names("cry_experiments.models"),
            *map("{{{}}}".format, entry.get("parameters", {})),
        }


def test_a_tracking_store_that_mlflow_refuses_is_a_mistake_not_a_crash():
    result = run_cry("compare", env=os.environ | {"MLFLOW_TRACKING_URI": "./mlruns"})
    assert result.returncode == 2
    assert "check MLFLOW_TRACKING_URI" in result.stderr
