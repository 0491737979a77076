"""A name that resembles one of the program's own is still the user's."""

import json

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import cry_experiments as cry
from cry_experiments.cli.commands import make_app


@pytest.mark.slow
def test_a_setting_like_an_option_a_class_called_no_cry_and_a_list_of_runs(tmp_path, client):
    is_cry = np.arange(40) // 2 % 2
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(40, 2)) + 9 * is_cry[:, None], columns=["f0", "hnr"])
    table = table.assign(label=np.array(["no cry", "pain"])[is_cry], cot=np.arange(40) // 2)
    table.to_csv(tmp_path / "t.csv", index=False)
    options = {"data": tmp_path / "t.csv", "subject": "cot", "folds": 2, "jobs": 1}

    arguments = [f"--{name}={value}" for name, value in options.items()]
    tree = CliRunner().invoke(make_app(), ["train", "random_forest", "--max-features", "0.1", *arguments, "--json"])
    assert tree.exception is None
    first = json.loads(tree.stdout)["run_id"]
    assert client.get_run(first).data.params["max_features"] == "0.1"

    joined = cry.ensemble([first, cry.train("naive_bayes", **options).run_id], jobs=1)
    answers = cry.predict(joined.model_uri, tmp_path / "t.csv", by_subject=True, subject="cot", jobs=1)
    assert list(answers.by_subject["label"]) == ["no cry", "pain"] * 10
    assert answers.table["unsure"].notna().all()
